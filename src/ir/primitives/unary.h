#pragma once

#include <array>
#include <limits>
#include <numbers>

#include "base/numerics/scalars.h"

namespace isotrain {

// The functions of one element. A new one needs a name in the enum, a row in the table, and a case
// of `value_and_derivative`. It is then a layer of model files, on both backends.

/// The first ten are the `Nonlinearity`s of the C++ interface.
enum class UnaryOp : uint8_t {
  Affine,
  Clamp,
  Elu,
  GeluTanh,
  HardSigmoid,
  HardSwish,
  LeakyRelu,
  Sigmoid,
  Silu,
  Tanh,
  Abs,
  Cos,
  Detach,
  Exp,
  Floor,
  Gelu,
  Log,
  Power,
  Relu,
  Rsqrt,
  Sin,
  Softplus,
  Sqrt,
};

struct UnaryRecord {
  struct Constant {
    const char* key = nullptr;
    double usual = 0;
  };

  const char* name;
  Constant a = {}, b = {};
};

inline constexpr auto kUnaryOps = std::to_array<UnaryRecord>({
    {"affine", {"factor", 1}, {"term"}},
    {"clamp", {"min", -0x1p126}, {"max", 0x1p126}},
    {"elu", {"alpha", 1}},
    {"gelu_tanh"},
    {"hardsigmoid"},
    {"hardswish"},
    {"leaky_relu", {"slope", 0.01}},
    {"sigmoid"},
    {"silu"},
    {"tanh"},
    {"abs"},
    {"cos"},
    {"detach"},
    {"exp"},
    {"floor"},
    {"gelu"},
    {"log"},
    {"power", {"exponent", 1}},
    {"relu"},
    {"rsqrt"},
    {"sin"},
    {"softplus"},
    {"sqrt"},
});

/// A function with its constants.
struct Unary {
  UnaryOp op;
  float a = 0, b = 0;
};

struct ValueAndDerivative {
  float value, derivative;
};

ISOTRAIN_INLINE ValueAndDerivative logistic(float x) {
  const Logistic<float> at(x);
  return {at.value(), at.slope()};
}

ISOTRAIN_INLINE ValueAndDerivative hyperbolic_tangent(float x) {
  const ValueAndDerivative doubled = logistic(2 * x);
  // Near zero the difference would cancel, and Taylor's series takes over.
  const float series =
      x * polynomial(x * x, 62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F);
  return {if_below(magnitude(x), 0.25F, series, 2 * doubled.value - 1), 4 * doubled.derivative};
}

/// A NaN stays one.
ISOTRAIN_INLINE ValueAndDerivative clamped(float x, float low, float high) {
  return {if_below(x, low, low, if_above(x, high, high, x)),
          if_above(x, low, if_below(x, high, 1, 0), 0)};
}

ISOTRAIN_INLINE ValueAndDerivative hard_sigmoid(float x) {
  const ValueAndDerivative inside = clamped(x, -3, 3);
  return {(inside.value + 3) / 6, inside.derivative / 6};
}

/// x times a gate, whose argument has the derivative `inner`.
ISOTRAIN_INLINE ValueAndDerivative gated(float x, ValueAndDerivative gate, float inner = 1) {
  return {x * gate.value, gate.value + x * gate.derivative * inner};
}

/// As `std::pow`, which gives a negative base only whole exponents.
constexpr float signed_power(double base, double exponent) {
  const double half = exponent / 2;
  const double size = portable::pow(base < 0 ? -base : base, exponent);
  if (base >= 0 || half == portable::detail::nearest_integer(half)) return static_cast<float>(size);
  if (exponent != portable::detail::nearest_integer(exponent))
    return std::numeric_limits<float>::quiet_NaN();
  return static_cast<float>(-size);
}

ISOTRAIN_INLINE ValueAndDerivative value_and_derivative(Unary f, float x) {
  constexpr auto kLinear = static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  constexpr float kCubic = 0.044715F * kLinear;
  switch (f.op) {
    case UnaryOp::Affine:
      return {f.a * x + f.b, f.a};
    case UnaryOp::Clamp:
      return clamped(x, f.a, f.b);
    case UnaryOp::Elu: {
      const float rise = f.a * exponential(if_above(x, 0, 0, x));
      return {if_above(x, 0, x, rise - f.a), if_above(x, 0, 1, rise)};
    }
    case UnaryOp::GeluTanh:
      return gated(x, logistic(x * (kLinear + kCubic * x * x)), kLinear + 3 * kCubic * x * x);
    case UnaryOp::HardSigmoid:
      return hard_sigmoid(x);
    case UnaryOp::HardSwish:
      return gated(x, hard_sigmoid(x));
    case UnaryOp::LeakyRelu:
      return {if_above(x, 0, x, f.a * x), if_above(x, 0, 1, f.a)};
    case UnaryOp::Sigmoid:
      return logistic(x);
    case UnaryOp::Silu: {
      const Logistic<float> at(x);
      return {at.silu(), at.silu_slope()};
    }
    case UnaryOp::Tanh:
      return hyperbolic_tangent(x);
    case UnaryOp::Abs:
      return {magnitude(x), if_above(x, 0, 1, if_below(x, 0, -1, 0))};
    case UnaryOp::Cos:
    case UnaryOp::Sin: {
      const double turns = magnitude(x) < 0x1p40F ? x * std::numbers::inv_pi : 0;
      const portable::UnitVector at = portable::at_half_turns(turns);
      const float zero = x - x;  // NOLINT(misc-redundant-expression): it keeps a NaN
      const float cos = static_cast<float>(at.cos) + zero;
      const float sin = static_cast<float>(at.sin) + zero;
      return f.op == UnaryOp::Cos ? ValueAndDerivative{cos, -sin} : ValueAndDerivative{sin, cos};
    }
    case UnaryOp::Detach:
      return {x, 0};
    case UnaryOp::Exp: {
      const float value = if_above(x, 88, std::numeric_limits<float>::infinity(), exponential(x));
      return {value, value};
    }
    case UnaryOp::Floor:
      return {std::floor(x), 0};
    case UnaryOp::Gelu:
      return {gelu(x), gelu_slope(x)};
    case UnaryOp::Log:
      return {logarithm(x), 1 / x};
    case UnaryOp::Power:
      return {signed_power(x, f.a), f.a == 0 ? 0 : f.a * signed_power(x, f.a - 1.0)};
    case UnaryOp::Relu:
      return {rectify(x), if_above(x, 0, 1, 0)};
    case UnaryOp::Rsqrt: {
      const float value = 1 / std::sqrt(x);
      return {value, -0.5F * value * value * value};
    }
    case UnaryOp::Softplus: {
      const auto rest = static_cast<float>(portable::log(1.0 + exponential(-magnitude(x))));
      return {rectify(x) + rest, logistic(x).value};
    }
    case UnaryOp::Sqrt:
      return {std::sqrt(x), 0.5F / std::sqrt(x)};
  }
  return {};
}

/// Whether `unary_gradient` takes the function's result in place of its argument, which then need
/// not be kept.
constexpr bool has_gradient_by_result(UnaryOp op) {
  return op == UnaryOp::Relu || op == UnaryOp::Exp;
}

ISOTRAIN_INLINE float unary_gradient(Unary f, float dy, float x) {
  if (f.op == UnaryOp::Relu) return rectify_gradient(dy, x);
  return dy * (f.op == UnaryOp::Exp ? x : value_and_derivative(f, x).derivative);
}

}  // namespace isotrain
