#include "backend/cpu/onednn.h"
#include "backend/cpu/vectors/outside.h"

#define ISOTRAIN_LANES 8
#define ISOTRAIN_VECTORS narrow_vectors
#include "backend/cpu/vectors/all.h"

namespace isotrain::cpu {

const VectorKernels& narrow_kernels() { return narrow_vectors::kKernels; }

const VectorKernels& vector_kernels() {
  return onednn_vector_floats() == 16 ? wide_kernels() : narrow_kernels();
}

}  // namespace isotrain::cpu
