#pragma once

#include "ir/builder.h"

namespace isotrain {

/// x, bias -> gelu(x + bias), with the error function rather than its tanh approximation.
struct BiasGelu final : Op {
  std::string describe() const override { return "bias_gelu"; }
  void differentiate(Backward& backward) const override;
};

/// dy, x, bias -> dx, dbias.
struct BiasGeluGradient final : Op {
  std::string describe() const override { return "bias_gelu_grad"; }
};

/// Creates "NAME.bias", which starts at zero.
ValueId bias_gelu(Builder& b, const std::string& name, ValueId x);

}  // namespace isotrain
