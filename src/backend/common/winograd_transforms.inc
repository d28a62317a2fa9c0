// The transforms of Winograd's F(4, 3), as Lavin and Gray (2016) apply it to convolutions: four
// results of a window of three from six products. Like lanewise.inc, this is included once for
// floats and once for each instruction set's vectors.

/// The polynomials are evaluated at 0, +-kNear, +-kFar and infinity. These points are nearly each
/// other's inverses, which keeps the coefficients, and so the rounding errors, small.
inline constexpr float kNear = 0.625F;
inline constexpr float kFar = 1.5F;
inline constexpr float kNear2 = kNear * kNear;
inline constexpr float kFar2 = kFar * kFar;

// One over the product of a point's distances from the other finite ones.
inline constexpr float kAtZero = 1 / (kNear2 * kFar2);
inline constexpr float kAtNear = 1 / (2 * kNear2 * (kNear2 - kFar2));
inline constexpr float kAtFar = 1 / (2 * kFar2 * (kFar2 - kNear2));

// Each transform reads `in(i)`, and gives its results to `out(i, value)`.

struct FromInputs {
  static constexpr int kIn = 6, kOut = 6;

  template <class In, class Out>
  ISOTRAIN_INLINE static void apply(In in, Out out) {
    const auto d1 = in(1), d2 = in(2), d3 = in(3), d4 = in(4);
    out(0, fused(in(0), kNear2 * kFar2, fused(d2, -(kNear2 + kFar2), d4)));
    const auto near_even = fused(d2, -kFar2, d4), near_odd = fused(d1, -kFar2, d3);
    out(1, fused(near_odd, kNear, near_even));
    out(2, fused(near_odd, -kNear, near_even));
    const auto far_even = fused(d2, -kNear2, d4), far_odd = fused(d1, -kNear2, d3);
    out(3, fused(far_odd, kFar, far_even));
    out(4, fused(far_odd, -kFar, far_even));
    out(5, fused(d1, kNear2 * kFar2, fused(d3, -(kNear2 + kFar2), in(5))));
  }
};

struct FromWeights {
  static constexpr int kIn = 3, kOut = 6;

  template <class In, class Out>
  ISOTRAIN_INLINE static void apply(In in, Out out) {
    const auto g0 = in(0), g1 = in(1), g2 = in(2);
    out(0, g0 * kAtZero);
    const auto near_even = fused(g2, kNear2, g0), far_even = fused(g2, kFar2, g0);
    out(1, fused(g1, kNear, near_even) * kAtNear);
    out(2, fused(g1, -kNear, near_even) * kAtNear);
    out(3, fused(g1, kFar, far_even) * kAtFar);
    out(4, fused(g1, -kFar, far_even) * kAtFar);
    out(5, g2);
  }
};

struct ToOutputs {
  static constexpr int kIn = 6, kOut = 4;

  template <class In, class Out>
  ISOTRAIN_INLINE static void apply(In in, Out out) {
    const auto near_even = in(1) + in(2), near_odd = (in(1) - in(2)) * kNear;
    const auto far_even = in(3) + in(4), far_odd = (in(3) - in(4)) * kFar;
    out(0, in(0) + near_even + far_even);
    out(1, near_odd + far_odd);
    out(2, fused(near_even, kNear2, far_even * kFar2));
    out(3, fused(near_odd, kNear2, fused(far_odd, kFar2, in(5))));
  }
};

/// The transpose of `ToOutputs`.
struct FromOutputGradients {
  static constexpr int kIn = 4, kOut = 6;

  template <class In, class Out>
  ISOTRAIN_INLINE static void apply(In in, Out out) {
    const auto y0 = in(0), y1 = in(1), y2 = in(2), y3 = in(3);
    out(0, y0);
    const auto near_even = fused(y2, kNear2, y0), near_odd = fused(y3, kNear2, y1);
    out(1, fused(near_odd, kNear, near_even));
    out(2, fused(near_odd, -kNear, near_even));
    const auto far_even = fused(y2, kFar2, y0), far_odd = fused(y3, kFar2, y1);
    out(3, fused(far_odd, kFar, far_even));
    out(4, fused(far_odd, -kFar, far_even));
    out(5, y3);
  }
};

/// The transpose of `FromWeights`.
struct ToWeightGradients {
  static constexpr int kIn = 6, kOut = 3;

  template <class In, class Out>
  ISOTRAIN_INLINE static void apply(In in, Out out) {
    const auto near_even = (in(1) + in(2)) * kAtNear, far_even = (in(3) + in(4)) * kAtFar;
    out(0, fused(in(0), kAtZero, near_even + far_even));
    out(1, fused(in(1) - in(2), kNear * kAtNear, (in(3) - in(4)) * (kFar * kAtFar)));
    out(2, fused(near_even, kNear2, fused(far_even, kFar2, in(5))));
  }
};

/// A transform down the columns of a square, and then along its rows. It reads `from(row, column)`,
/// and gives its results to `to(row, column, value)`.
template <class Transform, class From, class To>
ISOTRAIN_INLINE void transform_square(From from, To to) {
  using X = decltype(from(0, 0));
  X between[Transform::kOut][Transform::kIn];
  ISOTRAIN_UNROLL
  for (int j = 0; j < Transform::kIn; ++j) {
    Transform::apply([&](int i) { return from(i, j); },
                     [&](int i, X value) { between[i][j] = value; });
  }
  ISOTRAIN_UNROLL
  for (int i = 0; i < Transform::kOut; ++i) {
    Transform::apply([&](int j) { return between[i][j]; },
                     [&](int j, X value) { to(i, j, value); });
  }
}
