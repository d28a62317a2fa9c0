#pragma once

#include "config/layout.h"

namespace isotrain {

/// Every way to lay a model of `blocks` out on exactly `ranks`, each in four mixes of
/// schedule, ZeRO stage, offload and recomputation, and with tp also with blocks that use it in
/// different ways.
std::vector<Layout> sweep_layouts(int ranks, int max_tp, int blocks, bool shares_weights = false);

}  // namespace isotrain
