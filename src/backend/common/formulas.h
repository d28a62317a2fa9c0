#pragma once

#include <cmath>
#include <numbers>

#include "base/host_device.h"
#include "base/numerics/fixed_point.h"
#include "base/numerics/scalars.h"
#include "ir/ops/batch_norm.h"

namespace isotrain {

// Formulas of the fused kernels, written once for every backend.

constexpr float normalized_pixel(int pixel, double mean, double deviation) {
  return static_cast<float>((pixel / 255.0 - mean) / deviation);
}

ISOTRAIN_HOST_DEVICE inline double inverse_deviation(double variance, double epsilon) {
  return 1 / std::sqrt(variance + epsilon);
}

/// One channel's statistics, from the sums over `rows` of x - `origin` and of its square.
struct ChannelMoments {
  ISOTRAIN_HOST_DEVICE ChannelMoments(double sum, double squares, double rows, double epsilon,
                                      double origin) {
    const double offset = sum / rows;
    const double spread = squares / rows - offset * offset;
    const double variance = spread < 0 ? 0 : spread;
    mean = static_cast<float>(origin + offset);
    inverse = static_cast<float>(inverse_deviation(variance, epsilon));
    unbiased_variance = static_cast<float>(variance * rows / (rows - 1));
  }

  float mean, inverse, unbiased_variance;
};

/// One channel's gradients, from the sums over `rows` of dy and of dy (x - mean).
struct ChannelGradients {
  constexpr ChannelGradients(double sum, double product, double rows, float inverse)
      : dscale(static_cast<float>(product * inverse)),
        dshift(static_cast<float>(sum)),
        offset(static_cast<float>(sum / rows)),
        slope(static_cast<float>(product * inverse * inverse / rows)) {}

  float dscale, dshift, offset, slope;
};

constexpr float moved_statistic(float running, double observed, double momentum) {
  return static_cast<float>(running + momentum * (observed - running));
}

/// One element's share of its sample's loss, and the derivative of that.
struct LossTerm {
  float loss, slope;
};

constexpr LossTerm squared_error(float output, float target, float elements) {
  const float error = output - target;
  return {error * error / elements, 2 * error / elements};
}

/// Magnitudes order as their bits do, with NaN above infinity.
constexpr uint32_t magnitude_bits(float value) {
  return std::bit_cast<uint32_t>(value) & 0x7FFFFFFFU;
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

constexpr float smoothed_target(float probability, float smoothing, int classes) {
  return probability * (1 - smoothing) + smoothing / static_cast<float>(classes);
}

}  // namespace isotrain
