#pragma once

#include "ir/builder.h"
#include "ir/operand_bytes.h"

namespace isotrain {

/// What is dropped, and where in the model. What is kept is scaled up to keep the mean.
struct DropRates {
  double element = 0;  ///< dropout
  double path = 0;     ///< drop-path: a whole sample

  bool any() const { return element > 0 || path > 0; }
};

/// x, each sample's position in the batch, StepControl [, residual] -> x times its mask, plus the
/// residual. The mask is a function of the seed, the step, the position, the layer and the element.
/// Without the residual this is its own gradient.
struct Dropout final : ScratchlessOp {
  Dropout(const DropRates& of, int layer_number) : rates(of), layer(layer_number) {}

  bool divides() const override { return true; }
  std::string describe() const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override {
    return {1, on.in(0) + on.in(3) + on.out(0)};
  }
  void differentiate(Backward& backward) const override;

  DropRates rates;
  int layer;
};

/// `x` itself in evaluation, and at rates of zero.
ValueId dropout(Builder& b, ValueId x, const DropRates& rates);

}  // namespace isotrain
