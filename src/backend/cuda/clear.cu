#include "backend/cuda/clear.h"
#include "backend/cuda/packs.cuh"

namespace isotrain::cuda {

namespace {

__global__ void set_to_zero(std::byte* to, size_t bytes) {
  for (size_t i = threadIdx.x; i < bytes; i += kClearingThreads) put(to + i, std::byte{0});
}

}  // namespace

void* clear_kernel() { return handle_of_kernel(set_to_zero); }

}  // namespace isotrain::cuda
