#include "models/adapt.h"

#include <span>

#include "base/numerics/resample.h"

namespace isotrain {
namespace {

/// Of values in the shape [any, from, inner]: the second axis.
std::vector<float> resample_axis(std::span<const float> values, int64_t from, int64_t to,
                                 int64_t inner) {
  std::vector<float> result;
  std::vector<double> weights;
  for (; !values.empty(); values = values.subspan(from * inner)) {
    for (int64_t output = 0; output < to; ++output) {
      const int64_t first = resampling_weights(from, to, output, true, weights);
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

std::vector<float> resample_positions(const std::vector<float>& embedding, Sides from, Sides to) {
  const int64_t width = std::ssize(embedding) / (1 + int64_t{from.height} * from.width);
  std::vector<float> result =
      resample_axis(resample_axis(std::span(embedding).subspan(width), from.width, to.width, width),
                    from.height, to.height, to.width * width);
  result.insert(result.begin(), embedding.begin(), embedding.begin() + width);
  return result;
}

}  // namespace isotrain
