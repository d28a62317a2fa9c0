#pragma once

#include "ir/builder.h"

namespace isotrain {

/// A Vision Transformer with a class token and LayerNorm before each sublayer.
struct Vit {
  int patch = 16;
  int width = 768;
  int depth = 12;
  int heads = 12;
  int mlp_width = 3072;
  bool qkv_bias = true;
  double epsilon = 1e-6;
  double initial_deviation = 0.02;

  std::string describe() const;
  ValueId build(Builder& b, ValueId x, int classes) const;
};

}  // namespace isotrain
