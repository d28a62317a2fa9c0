#pragma once

#include "backend/cpu/vectors/vector.h"

namespace isotrain::cpu::ISOTRAIN_VECTORS {

/// The normal distribution at x, from one exponential.
struct Normal {
  explicit Normal(Vector<> x) : bell(exponential(x * x * -0.5F)) {
    // The tail has the form of Abramowitz and Stegun's 7.1.26, with a minimax fit of one degree
    // more. It errs by 2.5e-8 before rounding.
    const Vector<> t = 1.0F / fused(x < 0.0F ? -x : x, 0.375F, 1.0F);
    const Vector<> tail = bell * t *
                          polynomial(t, 0.047803394F, -0.25481153F, 0.4205511F, -0.060815543F,
                                     0.20404935F, 0.1432232F);
    cdf = x < 0.0F ? tail : 1.0F - tail;
  }

  Vector<> bell;  ///< e^(-x^2 / 2)
  Vector<> cdf;
};

/// Far enough ahead that a line has come from memory when its turn comes.
inline constexpr int64_t kFloatsAhead = 512;

inline Vector<> load_shifted(const float* x, const float* shift, int64_t first, int64_t left) {
  const Vector<> value = load_some(x + first, left);
  return shift != nullptr ? value + load_some(shift + first, left) : value;
}

inline void gelu_forward(const Gelu& op, const Call& call) {
  const Shape shape = call.tiles.inputs[0];
  const float* x = call.in(0);
  const float* shift = op.has_bias ? call.in(1) : nullptr;
  float* y = call.out(0);
  for (int64_t row = shape.rows(); row > 0; --row, x += shape.c, y += shape.c) {
    for (int64_t i = 0; i < shape.c; i += kLanes) {
      prefetch(x + i + kFloatsAhead);
      prefetch(y + i + kFloatsAhead);
      const int64_t left = shape.c - i;
      const Vector<> value = load_shifted(x, shift, i, left);
      store_some(y + i, value * Normal(value).cdf, left);
    }
  }
}

inline void gelu_gradient(const GeluGradient& op, const Call& call) {
  const Shape shape = call.tiles.inputs[0];
  const float* dy = call.in(0);
  const float* x = call.in(1);
  const float* shift = op.has_bias ? call.in(2) : nullptr;
  float* dx = call.out(0);
  float* dshift = op.has_bias ? call.out(1) : nullptr;
  if (dshift != nullptr) std::fill_n(dshift, shape.c, 0.0F);
  for (int64_t row = shape.rows(); row > 0; --row, dy += shape.c, x += shape.c, dx += shape.c) {
    for (int64_t i = 0; i < shape.c; i += kLanes) {
      prefetch(dy + i + kFloatsAhead);
      prefetch(x + i + kFloatsAhead);
      prefetch(dx + i + kFloatsAhead);
      const int64_t left = shape.c - i;
      const Vector<> value = load_shifted(x, shift, i, left);
      const Normal normal(value);
      const Vector<> gradient =
          load_some(dy + i, left) * fused(value * kNormalPeak, normal.bell, normal.cdf);
      store_some(dx + i, gradient, left);
      if (dshift != nullptr) store_some(dshift + i, load_some(dshift + i, left) + gradient, left);
    }
  }
}

}  // namespace isotrain::cpu::ISOTRAIN_VECTORS
