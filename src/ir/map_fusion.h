#pragma once

#include "ir/graph.h"

namespace isotrain {

/// Joins each chain of element-wise ops of one shape into one `Map`, which passes over memory once.
/// It rounds where the chain would have, so no bit changes. A chain without any `Map` is left to
/// the fused kernels. The values keep their numbers.
void fuse_maps(Graph& graph);

/// The network itself if it has no `Map`.
std::shared_ptr<const Network> with_fused_maps(std::shared_ptr<const Network> network);

}  // namespace isotrain
