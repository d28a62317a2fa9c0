#pragma once

#include "ir/graph.h"

namespace isotrain {

/// Joins an op with the only one that reads its result, where a kernel computes both: a bias with
/// its GELU, a bias, dropout or BatchNorm with a residual add, and a BatchNorm with its ReLU.
///
/// In 16 bits a fused kernel rounds once less. So this runs before autodiff, on the job's graph,
/// and within blocks: no layout has a say in it. It numbers the values anew.
void fuse(Graph& graph);

}  // namespace isotrain
