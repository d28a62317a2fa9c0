#pragma once

#include "ir/builder.h"

namespace isotrain {

/// x -> max(x, 0).
struct Relu final : Op {
  std::string describe() const override { return "relu"; }
  void differentiate(Backward& backward) const override;
};

/// dy, y -> dx.
struct ReluGradient final : Op {
  std::string describe() const override { return "relu_grad"; }
};

ValueId relu(Builder& b, ValueId x);

}  // namespace isotrain
