#pragma once

#include "ir/builder.h"

namespace isotrain {

/// x, bias [, residual] -> (x + bias) + residual.
struct Bias final : Op {
  std::string describe() const override { return "bias"; }
  void differentiate(Backward& backward) const override;
};

/// x -> the sum of its rows: the gradient of a bias.
struct SumRows final : Op {
  std::string describe() const override { return "sum_rows"; }
};

/// Creates "NAME.bias", which starts at zero. `groups` is as in the layer that made `x`.
ValueId bias(Builder& b, const std::string& name, ValueId x, int groups = 1);

}  // namespace isotrain
