#pragma once

#include "backend/common/formulas.h"
#include "ir/ops/pointwise.h"

namespace isotrain {

struct CurvePoint {
  float value, slope;
};

ISOTRAIN_INLINE CurvePoint logistic(float x) {
  const float small = exponential(-magnitude(x));
  const float large = 1 / (1 + small);
  return {if_below(x, 0, small * large, large), small * large * large};
}

ISOTRAIN_INLINE CurvePoint hyperbolic_tangent(float x) {
  const CurvePoint doubled = logistic(2 * x);
  // Near zero the difference would cancel, and Taylor's series takes over.
  const float series =
      x * polynomial(x * x, 62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F);
  return {if_below(magnitude(x), 0.25F, series, 2 * doubled.value - 1), 4 * doubled.slope};
}

/// A NaN stays one.
ISOTRAIN_INLINE CurvePoint clamped(float x, float low, float high) {
  return {if_below(x, low, low, if_above(x, high, high, x)),
          if_above(x, low, if_below(x, high, 1, 0), 0)};
}

ISOTRAIN_INLINE CurvePoint hard_sigmoid(float x) {
  const CurvePoint inside = clamped(x, -3, 3);
  return {(inside.value + 3) / 6, inside.slope / 6};
}

/// x times a gate, whose argument has the slope `inner`.
ISOTRAIN_INLINE CurvePoint gated(float x, CurvePoint gate, float inner = 1) {
  return {x * gate.value, gate.value + x * gate.slope * inner};
}

ISOTRAIN_INLINE CurvePoint point_on(Curve curve, float x) {
  constexpr auto kLinear = static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  constexpr float kCubic = 0.044715F * kLinear;
  switch (curve.kind) {
    case Nonlinearity::Clamp:
      return clamped(x, curve.a, curve.b);
    case Nonlinearity::Elu: {
      const float rise = curve.a * exponential(if_above(x, 0, 0, x));
      return {if_above(x, 0, x, rise - curve.a), if_above(x, 0, 1, rise)};
    }
    case Nonlinearity::GeluTanh:
      return gated(x, logistic(x * (kLinear + kCubic * x * x)), kLinear + 3 * kCubic * x * x);
    case Nonlinearity::HardSigmoid:
      return hard_sigmoid(x);
    case Nonlinearity::HardSwish:
      return gated(x, hard_sigmoid(x));
    case Nonlinearity::LeakyRelu:
      return {if_above(x, 0, x, curve.a * x), if_above(x, 0, 1, curve.a)};
    case Nonlinearity::Sigmoid:
      return logistic(x);
    case Nonlinearity::Silu:
      return gated(x, logistic(x));
    case Nonlinearity::Tanh:
      return hyperbolic_tangent(x);
    default:
      return {curve.a * x + curve.b, curve.a};
  }
}

}  // namespace isotrain
