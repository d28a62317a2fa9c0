#include "backend/cpu/kernels.h"
#include "backend/cpu/vectors/kernels.h"

namespace isotrain::cpu {

void add_gelu(KernelTable& table) {
  table.add(vector_kernels().gelu_forward);
  table.add(vector_kernels().gelu_gradient);
}

}  // namespace isotrain::cpu
