#pragma once

#include "ir/builder.h"
#include "ir/operand_bytes.h"

namespace isotrain {

/// x, scale, shift -> y, saved (each row's mean and 1/deviation).
struct LayerNorm final : ScratchlessOp {
  explicit LayerNorm(double variance_epsilon) : epsilon(variance_epsilon) {}
  bool divides() const override { return true; }
  std::string describe() const override;
  Norm norm() const override { return Norm::OfRows; }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return {1, on.in(0) + on.out(0)}; }
  void differentiate(Backward& backward) const override;

  double epsilon;
};

/// dy, x, scale, saved -> dx, dscale, dshift.
struct LayerNormGradient final : Op {
  bool divides() const override { return true; }
  int rounds(const Signature& tiles, int parts) const override;
  std::string describe() const override { return "layer_norm_grad"; }
  Norm norm() const override { return Norm::OfRows; }
  int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override {
    return {2, on.all_in(2) + on.out(0)};
  }
};

/// Creates "NAME.weight" and "NAME.bias".
ValueId layer_norm(Builder& b, const std::string& name, ValueId x, double epsilon);

}  // namespace isotrain
