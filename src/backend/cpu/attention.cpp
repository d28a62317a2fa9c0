#include "backend/cpu/kernels.h"
#include "backend/cpu/vectors/kernels.h"

namespace isotrain::cpu {

void add_attention(KernelTable& table) { table.add(vector_kernels().attention); }

}  // namespace isotrain::cpu
