#pragma once

#include <cstdint>

#include "config/job.h"

namespace isotrain {

// Both take a job with its defaults settled, and a step counted from 0.

double learning_rate(const Job& job, std::int64_t step);

/// THOR's.
double damping(const Job& job, std::int64_t step);

}  // namespace isotrain
