#pragma once

#include "ir/builder.h"

namespace isotrain {

/// x, scale, shift -> y, saved (each row's mean and 1/deviation).
struct LayerNorm final : Op {
  explicit LayerNorm(double variance_epsilon) : epsilon(variance_epsilon) {}
  std::string describe() const override;
  void differentiate(Backward& backward) const override;

  double epsilon;
};

/// dy, x, scale, saved -> dx, dscale, dshift.
struct LayerNormGradient final : Op {
  std::string describe() const override { return "layer_norm_grad"; }
};

/// Creates "NAME.weight" and "NAME.bias".
ValueId layer_norm(Builder& b, const std::string& name, ValueId x, double epsilon);

}  // namespace isotrain
