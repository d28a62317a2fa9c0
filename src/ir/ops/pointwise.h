#pragma once

#include <array>

#include "ir/builder.h"
#include "isotrain/nonlinearity.h"

namespace isotrain {

inline constexpr std::array kNonlinearityNames{
    "affine",    "clamp",      "elu",     "gelu_tanh", "hardsigmoid",
    "hardswish", "leaky_relu", "sigmoid", "silu",      "tanh"};

struct Curve {
  Nonlinearity kind;
  float a = 0, b = 0;
};

/// x -> curve(x). The gradient is dy, x -> dx.
struct Pointwise final : Op {
  Pointwise(const Curve& of, bool backward) : curve(of), is_gradient(backward) {}
  std::string describe() const override;
  void differentiate(Backward& backward) const override;

  Curve curve;
  bool is_gradient;
  bool is_detached = false;  ///< its gradient is zero
};

ValueId pointwise(Builder& b, ValueId x, const Curve& curve);

/// x, through which no gradient goes.
ValueId detach(Builder& b, ValueId x);

}  // namespace isotrain
