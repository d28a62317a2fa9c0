// Formulas for an X that is a float, or a vector of them. A compiler ties a template to the
// instruction set under which it is written, so this is included once for floats, by scalars.h,
// and once for each set's vectors. The includer defines `fused`, `if_below`, `if_above`,
// `magnitude`, `reciprocal` and `low_bits_as_exponent`.

/// A NaN passes through, to be noticed.
template <class X>
ISOTRAIN_INLINE X rectify(X x, float floor = 0) {
  return if_below(x, floor, floor, x);
}

template <class X>
ISOTRAIN_INLINE X rectify_gradient(X dy, X y) {
  return if_above(y, 0.0F, dy, 0.0F);
}

/// By Horner's rule, from the highest power's coefficient down.
template <class X, class... Lower>
ISOTRAIN_INLINE X polynomial(X x, float highest, float next, Lower... lower) {
  X sum = fused(x, highest, next);
  ((sum = fused(sum, x, lower)), ...);
  return sum;
}

/// e^x for x up to 88, within 2 units in the last place. It is 0 below -60, so that no product of
/// it becomes a denormal, which is slow. A NaN stays one.
template <class X>
ISOTRAIN_INLINE X exponential(X x) {
  // Adding it leaves the nearest integer in the low bits, with the bias of an exponent.
  constexpr float kShifter = 0x1.8p23F + 127;
  constexpr float kLog2E = std::numbers::log2e_v<float>;
  constexpr float kLn2 = std::numbers::ln2_v<float>;
  constexpr auto kLn2Rest = static_cast<float>(std::numbers::ln2 - kLn2);
  const X shifted = fused(x, kLog2E, kShifter);
  const X halvings = kShifter - shifted;
  const X rest = fused(halvings, kLn2Rest, fused(halvings, kLn2, x));
  // A minimax fit on [-ln 2 / 2, ln 2 / 2], with a relative error of 3e-9.
  const X mantissa = polynomial(rest, 0.0013814567F, 0.008368738F, 0.04166839F, 0.16666521F,
                                0.49999994F, 1.0F, 1.0F);
  return if_below(x, -60.0F, 0.0F, mantissa * low_bits_as_exponent(shifted));
}

/// The normal distribution's function at x, where `bell` is e^(-x^2 / 2). The tail has the form of
/// Abramowitz and Stegun's 7.1.26, with a minimax fit of one degree more. It errs by 2.5e-8 before
/// rounding.
template <class X>
ISOTRAIN_INLINE X normal_cdf(X x, X bell) {
  const X t = reciprocal(fused(magnitude(x), 0.375F, 1.0F));
  const X tail =
      bell * t *
      polynomial(t, 0.047803394F, -0.25481153F, 0.4205511F, -0.060815543F, 0.20404935F, 0.1432232F);
  return if_below(x, 0.0F, tail, 1.0F - tail);
}

template <class X>
ISOTRAIN_INLINE X gelu(X x) {
  return x * normal_cdf(x, exponential(x * x * -0.5F));
}

template <class X>
ISOTRAIN_INLINE X gelu_slope(X x) {
  constexpr auto kNormalPeak = static_cast<float>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  const X bell = exponential(x * x * -0.5F);
  return fused(x * kNormalPeak, bell, normal_cdf(x, bell));
}

/// `small` is e^-|x|, and `large` the function's value at |x|.
template <class X>
struct Logistic {
  ISOTRAIN_INLINE explicit Logistic(X of)
      : x(of), small(exponential(magnitude(x) * -1.0F)), large(reciprocal(1.0F + small)) {}

  /// A NaN comes through `small`.
  ISOTRAIN_INLINE X value() const { return if_above(x, 0.0F, large, small * large); }
  ISOTRAIN_INLINE X slope() const { return small * large * large; }
  ISOTRAIN_INLINE X silu() const { return x * value(); }
  ISOTRAIN_INLINE X silu_slope() const { return value() + x * slope(); }

  X x, small, large;
};

/// These two change only a row whose scores are all minus infinity, which then gets no weight.
template <class X>
ISOTRAIN_INLINE X softmax_shift(X largest) {
  return rectify(largest, -0x1.fffffep127F);
}

template <class X>
ISOTRAIN_INLINE X softmax_denominator(X sum) {
  return rectify(sum, 1);
}

/// `expected` is the mean of the row's `dweight` under its softmax weights.
template <class X>
ISOTRAIN_INLINE X softmax_gradient(X weight, X dweight, X expected) {
  return weight * (dweight - expected);
}

template <class X>
ISOTRAIN_INLINE X standardize(X x, float mean, float inverse) {
  return (x - mean) * inverse;
}

/// LayerNorm's dx. `scaled` is dy times the scale; `mean` and `slope` are the row's means of that,
/// and of that times `normal`.
template <class X>
ISOTRAIN_INLINE X layer_norm_gradient(X scaled, X normal, float mean, float slope, float inverse) {
  return (scaled - mean - normal * slope) * inverse;
}

/// `gain` is the scale over the deviation.
template <class X>
ISOTRAIN_INLINE X batch_norm_output(X x, X mean, X gain, X shift) {
  return (x - mean) * gain + shift;
}

template <class X>
ISOTRAIN_INLINE X batch_norm_gradient(X dy, X centred, X offset, X slope, X gain) {
  return (dy - offset - centred * slope) * gain;
}
