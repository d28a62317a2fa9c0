#include "io/log_figures.h"

#include <algorithm>

#include "base/statistics.h"

namespace isotrain {

double test_accuracy(const Log& log) {
  return static_cast<double>(log.eval.correct.back()) /
         static_cast<double>(log.eval.samples.back());
}

int64_t peak_bytes(const Log& log) {
  const std::vector<int64_t>& peaks = log.memory.measured_peak_bytes;
  return peaks.empty() ? 0 : std::ranges::max(peaks);
}

double median_step_seconds(const Log& log) {
  const std::vector<double>& seconds = log.train.step_seconds;
  return median({seconds.begin() + (seconds.size() > 1 ? 1 : 0), seconds.end()});
}

double images_per_second(const Log& log) {
  if (log.steps() == 0) return 0;
  const int64_t steps = std::max<int64_t>(log.steps() - 1, 1);
  return sum_of_last(log.train.samples, steps) / sum_of_last(log.train.step_seconds, steps);
}

double step_seconds(const Log& log) {
  if (log.steps() == 0) return 0;
  const int64_t steps = std::max<int64_t>(log.steps() - 1, 1);
  return sum_of_last(log.train.step_seconds, steps) / static_cast<double>(steps);
}

}  // namespace isotrain
