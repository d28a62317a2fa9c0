#pragma once

#include "ir/builder.h"
#include "ir/operand_bytes.h"

namespace isotrain {

/// x [, bias] -> gelu(x + bias), with the error function rather than its tanh approximation.
struct Gelu final : ScratchlessOp {
  explicit Gelu(bool fused_with_bias) : has_bias(fused_with_bias) {}
  bool divides() const override { return true; }
  std::string describe() const override { return has_bias ? "bias_gelu" : "gelu"; }
  const MapProgram* as_map(int inputs) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override { return {1, on.in(0) + on.out(0)}; }
  void differentiate(Backward& backward) const override;

  bool has_bias;
};

/// dy, x [, bias] -> dx [, dbias].
struct GeluGradient final : Op {
  explicit GeluGradient(bool fused_with_bias) : has_bias(fused_with_bias) {}
  bool divides() const override { return true; }
  int rounds(const Signature& tiles, int parts) const override;
  std::string describe() const override { return has_bias ? "bias_gelu_grad" : "gelu_grad"; }
  const MapProgram* as_map(int inputs) const override;
  int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override {
    return {on.outputs(), on.all_in(2) + on.out(0)};
  }

  bool has_bias;
};

ValueId gelu(Builder& b, ValueId x);

}  // namespace isotrain
