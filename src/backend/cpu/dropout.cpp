#include <algorithm>

#include "backend/common/dropout_mask.h"
#include "backend/cpu/kernels.h"

namespace isotrain::cpu {

namespace {

void dropout(const Dropout& op, const Call& call) {
  constexpr int kPiece = 256;
  const Shape& shape = call.tiles.inputs[0];
  const int64_t length = shape.sample_elements();
  const DropoutMask mask(op);
  const StepControl control = *call.in<StepControl>(2);
  const auto [begin, end] = call.at.part.of(length, kPiece);
  std::array<float, kPiece> factors;
  for (int64_t sample = 0; sample < shape.n; ++sample) {
    const int position = call.in<std::int32_t>(1)[sample];
    const float kept = mask.kept(control, position);
    factors.fill(kept);
    for (int64_t first = begin; first < end; first += kPiece) {
      const int64_t count = std::min<int64_t>(kPiece, end - first);
      const int64_t groups = op.rates.element > 0 ? ceil_div(count, DropoutMask::kGroup) : 0;
      for (int64_t i = 0; i < groups; ++i) {
        const auto drawn =
            mask.of_elements(control, position, first / DropoutMask::kGroup + i, kept);
        for (int j = 0; j < DropoutMask::kGroup; ++j)
          factors[i * DropoutMask::kGroup + j] = drawn[j];
      }
      const float* x = call.in(0) + sample * length + first;
      const float* residual = call.inputs() == 4 ? call.in(3) + sample * length + first : nullptr;
      float* y = call.out(0) + sample * length + first;
      for (int64_t i = 0; i < count; ++i)
        y[i] = x[i] * factors[i] + (residual != nullptr ? residual[i] : 0);
    }
  }
}

}  // namespace

void add_dropout(KernelTable& table) { table.add(dropout); }

}  // namespace isotrain::cpu
