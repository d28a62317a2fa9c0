#include "backend/cuda/check.h"

#include "base/errors.h"

namespace isotrain::cuda {

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  if (status == cudaErrorMemoryAllocation) {
    fail(
        "the GPU ran out of memory in {}; leave the libraries more room with --mem-cap, which says "
        "how",
        what);
  }
  fail("CUDA failed in {}: {} ({})", what, cudaGetErrorString(status), cudaGetErrorName(status));
}

}  // namespace isotrain::cuda
