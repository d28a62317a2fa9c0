#include "base/numerics/resample.h"

#include <algorithm>
#include <cmath>

namespace isotrain {
namespace {

double filter_at(bool cubic, double distance) {
  if (!cubic) return std::max(1 - distance, 0.0);
  // Keys' cubic, with a = -1/2.
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * -0.5 : 0;
}

}  // namespace

int64_t resampling_weights(int64_t from, int64_t to, int64_t output, bool cubic,
                           std::vector<double>& weights) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double stretch = std::max(scale, 1.0);
  const double radius = (cubic ? 2 : 1) * stretch;
  const double centre = (static_cast<double>(output) + 0.5) * scale;
  const int64_t begin = std::max<int64_t>(std::llround(centre - radius), 0);
  const int64_t end = std::min<int64_t>(std::llround(centre + radius), from);
  weights.clear();
  double total = 0;
  for (int64_t i = begin; i < end; ++i)
    total += weights.emplace_back(
        filter_at(cubic, std::abs(static_cast<double>(i) - centre + 0.5) / stretch));
  for (double& weight : weights) weight /= total;
  return begin;
}

}  // namespace isotrain
