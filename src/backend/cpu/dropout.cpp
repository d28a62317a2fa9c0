#include <algorithm>

#include "backend/common/dropout_mask.h"
#include "backend/cpu/kernels.h"

namespace isotrain::cpu {

namespace {

void dropout(const Dropout& op, const Call& call) {
  const Shape& shape = call.tiles.inputs[0];
  const int64_t length = shape.elements() / shape.n;
  const DropoutMask mask(op);
  const float* residual = call.inputs() == 4 ? call.in(3) : nullptr;
  for (int64_t sample = 0; sample < shape.n; ++sample) {
    for (int64_t first = 0; first < length; first += DropoutMask::kGroup) {
      const auto factors = mask.factors(*call.in<StepControl>(2), call.in<std::int32_t>(1)[sample],
                                        first / DropoutMask::kGroup);
      for (int64_t i = 0; i < std::min<int64_t>(DropoutMask::kGroup, length - first); ++i) {
        const int64_t at = sample * length + first + i;
        call.out(0)[at] = call.in(0)[at] * factors[i] + (residual != nullptr ? residual[at] : 0);
      }
    }
  }
}

}  // namespace

void add_dropout(KernelTable& table) { table.add(dropout); }

}  // namespace isotrain::cpu
