#pragma once

#include "ir/builder.h"

namespace isotrain {

/// x -> x, rounded from fp32 to the type of the output, or copied if the types are equal.
struct Convert final : Op {
  std::string describe() const override { return "convert"; }
  bool converts() const override { return true; }
  void differentiate(Backward& backward) const override;
};

/// A copy of `x` in the type of the activations.
ValueId convert(Builder& b, ValueId x);

}  // namespace isotrain
