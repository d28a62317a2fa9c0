#pragma once

#include "ir/builder.h"
#include "ir/operand_bytes.h"

namespace isotrain {

/// x -> x, rounded from fp32 to the type of the output, or copied if the types are equal.
struct Convert final : ScratchlessOp {
  std::string describe() const override { return "convert"; }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }
  bool converts() const override { return true; }
  void differentiate(Backward& backward) const override;
};

/// A copy of `x` in the type of the activations.
ValueId convert(Builder& b, ValueId x);

}  // namespace isotrain
