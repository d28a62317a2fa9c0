#pragma once

#include "ir/builder.h"

namespace isotrain {

/// terms... -> their sum along a balanced binary tree: (a + b) + (c + d). The number of terms is a
/// power of two. This is the slice tree too.
struct Add final : Op {
  std::string describe() const override { return "add"; }
  void differentiate(Backward& backward) const override;
};

ValueId add(Builder& b, ValueId x, ValueId y);

}  // namespace isotrain
