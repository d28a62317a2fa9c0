#pragma once

#include <string>

#include "ir/builder.h"

namespace isotrain {

/// A small classifier with shared weights: a linear stem over whole images, two residual MLP
/// layers that are each applied twice (0, 1, 0, 1), and a linear head.
struct TiedMlp {
  int width = 64;
  int hidden_width = 128;

  std::string describe() const;
  ValueId build(Builder& b, ValueId x, int classes) const;
};

}  // namespace isotrain
