#include "models/adapt.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/numerics/resample.h"

namespace isotrain {
namespace {

/// PyTorch's bicubic interpolation without antialiasing: Keys' cubic with a = -3/4, over four
/// inputs of which the outermost are repeated. Returns the first.
int64_t plain_cubic_weights(int64_t from, int64_t to, int64_t output,
                            std::vector<double>& weights) {
  const double centre =
      (static_cast<double>(output) + 0.5) * static_cast<double>(from) / static_cast<double>(to) -
      0.5;
  const auto nearest = static_cast<int64_t>(std::floor(centre));
  const int64_t first = std::max<int64_t>(nearest - 1, 0);
  weights.assign(std::min(nearest + 3, from) - first, 0);
  for (int64_t input = nearest - 1; input < nearest + 3; ++input) {
    const double x = std::abs(static_cast<double>(input) - centre);
    weights[std::clamp<int64_t>(input, 0, from - 1) - first] +=
        x < 1 ? (1.25 * x - 2.25) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.75;
  }
  return first;
}

/// Of values in the shape [any, from, inner]: the second axis.
std::vector<float> resample_axis(std::span<const float> values, int64_t from, int64_t to,
                                 int64_t inner, bool antialiased) {
  std::vector<float> result;
  std::vector<double> weights;
  for (; !values.empty(); values = values.subspan(from * inner)) {
    for (int64_t output = 0; output < to; ++output) {
      const int64_t first = antialiased ? resampling_weights(from, to, output, true, weights)
                                        : plain_cubic_weights(from, to, output, weights);
      for (int64_t i = 0; i < inner; ++i) {
        double sum = 0;
        for (int64_t tap = 0; tap < std::ssize(weights); ++tap)
          sum += weights[tap] * values[(first + tap) * inner + i];
        result.push_back(static_cast<float>(sum));
      }
    }
  }
  return result;
}

}  // namespace

std::vector<float> adapt_stem(const std::vector<float>& filters, int64_t taps, int64_t channels) {
  const auto scale = static_cast<float>(3.0 / static_cast<double>(channels));
  std::vector<float> adapted;
  for (int64_t start = 0; start < std::ssize(filters); start += 3 * taps) {
    const float* rgb = &filters[start];
    for (int64_t i = 0; i < channels * taps; ++i)
      adapted.push_back(channels == 1 ? rgb[i] + rgb[taps + i] + rgb[2 * taps + i]
                                      : rgb[i % (3 * taps)] * scale);
  }
  return adapted;
}

std::vector<float> resample_positions(const std::vector<float>& embedding, Sides from, Sides to,
                                      bool has_class, bool antialiased) {
  const int64_t width =
      std::ssize(embedding) / ((has_class ? 1 : 0) + int64_t{from.height} * from.width);
  const int64_t kept = has_class ? width : 0;
  std::vector<float> result = resample_axis(
      resample_axis(std::span(embedding).subspan(kept), from.width, to.width, width, antialiased),
      from.height, to.height, to.width * width, antialiased);
  result.insert(result.begin(), embedding.begin(), embedding.begin() + kept);
  return result;
}

}  // namespace isotrain
