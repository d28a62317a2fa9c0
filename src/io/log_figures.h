#pragma once

#include <numeric>

#include "io/log.h"

namespace isotrain {

template <class T>
double sum_of_last(const std::vector<T>& column, int64_t count) {
  return std::accumulate(column.end() - count, column.end(), 0.0);
}

/// Of the last evaluation.
double test_accuracy(const Log& log);
/// As measured, on the fullest rank; 0 until the run has ended.
int64_t peak_bytes(const Log& log);
/// Without the first step, which also warms up. A median leaves out what else the machine did.
double median_step_seconds(const Log& log);
/// Over all steps but the first, which also pays for touching the arenas.
double images_per_second(const Log& log);
double step_seconds(const Log& log);

}  // namespace isotrain
