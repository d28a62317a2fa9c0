#pragma once

#include "ir/builder.h"
#include "ir/operand_bytes.h"

namespace isotrain {

/// x, bias [, residual] -> (x + bias) + residual.
struct Bias final : ScratchlessOp {
  bool divides() const override { return true; }
  std::string describe() const override { return "bias"; }
  GpuPasses gpu_passes(const OperandBytes& on) const override {
    return {1, on.in(0) + on.in(2) + on.out(0)};
  }
  void differentiate(Backward& backward) const override;
};

/// x -> the sum of its rows: the gradient of a bias.
struct SumRows final : Op {
  bool divides() const override { return true; }
  int rounds(const Signature& tiles, int parts) const override;
  std::string describe() const override { return "sum_rows"; }
  int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override { return {2, on.in(0)}; }
};

/// Creates "NAME.bias", which starts at zero.
ValueId bias(Builder& b, const std::string& name, ValueId x);

}  // namespace isotrain
