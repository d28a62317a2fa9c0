#pragma once

#include <cuda_runtime_api.h>

namespace isotrain::cuda {

/// Turns a graph's small memset nodes into kernels. Hopper's products clear a counter before they
/// start, and a GPU idles for some 10 microseconds around a memset node, but not between kernels.
void replace_small_memsets(cudaGraph_t graph);

}  // namespace isotrain::cuda
