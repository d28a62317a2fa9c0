#pragma once

#include <cmath>

#include "base/host_device.h"
#include "base/integers.h"

// The norm of a matrix, row by row, for every backend. A team is a GPU's warp or a `SingleThread`.

namespace isotrain {

template <class Team>
ISOTRAIN_HOST_DEVICE double squared_norm(const float* row, int64_t length, Team team) {
  return team.total(length, [&](int64_t i) { return static_cast<double>(row[i]) * row[i]; });
}

/// One over the norm, or over `least` if that is more.
template <class Team>
ISOTRAIN_HOST_DEVICE float inverse_norm(const double* of_rows, int64_t rows, double least,
                                        Team team) {
  const double norm = std::sqrt(team.total(rows, [&](int64_t i) { return of_rows[i]; }));
  return static_cast<float>(1 / (norm > least ? norm : least));
}

}  // namespace isotrain
