#pragma once

#include "ir/builder.h"

namespace isotrain {

/// x [, bias] -> gelu(x + bias), with the error function rather than its tanh approximation.
struct Gelu final : Op {
  explicit Gelu(bool fused_with_bias) : has_bias(fused_with_bias) {}
  std::string describe() const override { return has_bias ? "bias_gelu" : "gelu"; }
  void differentiate(Backward& backward) const override;

  bool has_bias;
};

/// dy, x [, bias] -> dx [, dbias].
struct GeluGradient final : Op {
  explicit GeluGradient(bool fused_with_bias) : has_bias(fused_with_bias) {}
  std::string describe() const override { return has_bias ? "bias_gelu_grad" : "gelu_grad"; }

  bool has_bias;
};

ValueId gelu(Builder& b, ValueId x);

}  // namespace isotrain
