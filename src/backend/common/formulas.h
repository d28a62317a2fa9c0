#pragma once

#include <cmath>
#include <numbers>

#include "base/host_device.h"
#include "base/numerics/fixed_point.h"
#include "ir/ops/batch_norm.h"

namespace isotrain {

// The element-wise formulas, written once for every backend. A template takes floats on a GPU, and
// Eigen's expressions over a row on the CPU. The CPU's GELU and attention have exponentials of
// their own, in cpu/vectors.

constexpr float normalized_pixel(int pixel, double mean, double deviation) {
  return static_cast<float>((pixel / 255.0 - mean) / deviation);
}

/// A NaN passes through, to be noticed.
constexpr float rectify(float x, float floor = 0) { return floor > x ? floor : x; }
constexpr float rectify_gradient(float dy, float y) { return y > 0 ? dy : 0.0F; }

inline constexpr float kInverseRootTwo = 1 / std::numbers::sqrt2_v<float>;
inline constexpr float kNormalPeak = kInverseRootTwo * std::numbers::inv_sqrtpi_v<float>;

template <class X>
ISOTRAIN_HOST_DEVICE auto normal_cdf(const X& x) {
  using std::erf;
  return 0.5F + 0.5F * erf(x * float{kInverseRootTwo});
}

template <class X>
ISOTRAIN_HOST_DEVICE auto gelu(const X& x) {
  return x * normal_cdf(x);
}

template <class X>
ISOTRAIN_HOST_DEVICE auto gelu_slope(const X& x) {
  using std::exp;
  return normal_cdf(x) + float{kNormalPeak} * x * exp(-0.5F * (x * x));
}

/// A softmax's weight, from a score and the log of the row's denominator.
template <class X>
ISOTRAIN_HOST_DEVICE auto softmax_weight(const X& score, float log_sum) {
  using std::exp;
  return exp(score - log_sum);
}

/// `expected` is the mean of the row's `dweight` under its weights.
template <class X, class Y>
constexpr auto softmax_gradient(const X& weight, const Y& dweight, float expected) {
  return weight * (dweight - expected);
}

ISOTRAIN_HOST_DEVICE inline double inverse_deviation(double variance, double epsilon) {
  return 1 / std::sqrt(variance + epsilon);
}

template <class X>
constexpr auto standardize(const X& x, float mean, float inverse) {
  return (x - mean) * inverse;
}

/// LayerNorm's dx. `scaled` is dy times the scale; `mean` and `slope` are the row's means of that,
/// and of that times `normal`.
template <class X, class Y>
constexpr auto layer_norm_gradient(const X& scaled, const Y& normal, float mean, float slope,
                                   float inverse) {
  return (scaled - mean - normal * slope) * inverse;
}

/// One channel's statistics, from the sums over `rows` of x - `origin` and of its square.
struct ChannelMoments {
  ISOTRAIN_HOST_DEVICE ChannelMoments(double sum, double squares, double rows, double epsilon,
                                      double origin = 0) {
    const double offset = sum / rows;
    const double spread = squares / rows - offset * offset;
    const double variance = spread < 0 ? 0 : spread;
    mean = static_cast<float>(origin + offset);
    inverse = static_cast<float>(inverse_deviation(variance, epsilon));
    unbiased_variance = static_cast<float>(variance * rows / (rows - 1));
  }

  float mean, inverse, unbiased_variance;
};

/// `gain` is the scale over the deviation.
constexpr float batch_norm_output(float x, float mean, float gain, float shift) {
  return (x - mean) * gain + shift;
}

/// One channel's gradients, from the sums over `rows` of dy and of dy (x - mean).
struct ChannelGradients {
  constexpr ChannelGradients(double sum, double product, double rows, float inverse)
      : dscale(static_cast<float>(product * inverse)),
        dshift(static_cast<float>(sum)),
        offset(static_cast<float>(sum / rows)),
        slope(static_cast<float>(product * inverse * inverse / rows)) {}

  float dscale, dshift, offset, slope;
};

constexpr float batch_norm_gradient(float dy, float centred, float offset, float slope,
                                    float gain) {
  return (dy - offset - centred * slope) * gain;
}

constexpr float moved_statistic(float running, double observed) {
  return static_cast<float>(running + kBatchNormMomentum * (observed - running));
}

/// One element's share of its sample's loss, and the derivative of that.
struct LossTerm {
  float loss, slope;
};

constexpr LossTerm squared_error(float output, float target, float elements) {
  const float error = output - target;
  return {error * error / elements, 2 * error / elements};
}

// A gradient on its way into and out of its sum, which is fixed-point or, under --sums float, fp32.
constexpr void add_to_sum(uint64_t& sum, float gradient) { sum += to_fixed(gradient); }
constexpr void add_to_sum(float& sum, float gradient) { sum += gradient; }
constexpr float gradient_of(uint64_t sum) { return from_fixed(static_cast<int64_t>(sum)); }
constexpr float gradient_of(float sum) { return sum; }

/// Whether class `c` ranks above the label. A NaN does.
constexpr bool outranks(float logit, int c, float label_logit, int label) {
  return c < label ? !(logit < label_logit) : c > label && !(logit <= label_logit);
}

constexpr bool is_among_first(float rank, float places) { return rank >= 0 && rank < places; }

/// The logits are counted from the largest.
constexpr float smoothed_loss(float log_sum, float label_logit, float mean_logit, float smoothing) {
  return log_sum -
         (smoothing == 0 ? label_logit : (1 - smoothing) * label_logit + smoothing * mean_logit);
}

constexpr float smoothed_target(float probability, float smoothing, int classes) {
  return probability * (1 - smoothing) + smoothing / static_cast<float>(classes);
}

}  // namespace isotrain
