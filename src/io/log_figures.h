#pragma once

#include <numeric>

#include "io/log.h"

namespace isotrain {

template <class T>
double sum_of_last(const std::vector<T>& column, int64_t count) {
  return std::accumulate(column.end() - count, column.end(), 0.0);
}

/// The accuracy of the last evaluation.
double test_accuracy(const Log& log);
/// The measured peak of the fullest rank, or 0 until the run has ended.
int64_t peak_bytes(const Log& log);
/// The median time of the steps after the first, which also warms up.
double median_step_seconds(const Log& log);
/// Over all steps but the first, which also pays for touching the arenas.
double images_per_second(const Log& log);
double step_seconds(const Log& log);

}  // namespace isotrain
