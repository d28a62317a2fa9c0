#pragma once

#include "backend/common/formulas.h"
#include "ir/optim/thor.h"

// The inverse of one of THOR's factors, for every backend. A team is a GPU's warp or a
// `SingleThread`. It works across the elements of a line, so each element's terms keep their order.

namespace isotrain {

/// Leaves L of L L' in the lower triangle, by columns. False if a pivot is not positive.
template <class Team>
ISOTRAIN_HOST_DEVICE bool factorize(double* matrix, Team team) {
  for (int64_t j = 0; j < kFactorWidth; ++j) {
    double* column = matrix + j * kFactorWidth + j;
    for (int64_t k = 0; k < j; ++k) {
      const double* earlier = matrix + k * kFactorWidth + j;
      const double factor = earlier[0];
      team.for_each(kFactorWidth - j, [&](int64_t i) { column[i] -= earlier[i] * factor; });
    }
    team.meet();
    const double pivot = column[0];
    team.meet();
    if (pivot <= 0) return false;
    const double root = std::sqrt(pivot);
    team.for_each(kFactorWidth - j, [&](int64_t i) { column[i] /= root; });
    team.meet();
  }
  return true;
}

/// Solves L L' X = I, for all columns of X side by side.
template <class Team>
ISOTRAIN_HOST_DEVICE void invert_factorized(const double* lower, double* inverse, Team team) {
  const auto subtract = [&](int64_t i, int64_t k, double factor, int64_t columns) {
    team.for_each(columns, [&](int64_t j) {
      inverse[i * kFactorWidth + j] -= factor * inverse[k * kFactorWidth + j];
    });
  };
  const auto divide = [&](int64_t i) {
    const double root = lower[i * kFactorWidth + i];
    team.for_each(kFactorWidth, [&](int64_t j) { inverse[i * kFactorWidth + j] /= root; });
  };
  for (int64_t i = 0; i < kFactorWidth; ++i) {
    team.for_each(kFactorWidth, [&](int64_t j) { inverse[i * kFactorWidth + j] = i == j ? 1 : 0; });
    for (int64_t k = 0; k < i; ++k) subtract(i, k, lower[k * kFactorWidth + i], k + 1);
    divide(i);
  }
  for (int64_t i = kFactorWidth - 1; i >= 0; --i) {
    for (int64_t k = i + 1; k < kFactorWidth; ++k)
      subtract(i, k, lower[i * kFactorWidth + k], kFactorWidth);
    divide(i);
  }
}

/// Inverts the matrix of `sums` times `scale`, with `lift` added to its diagonal. `room` holds two
/// matrices.
template <class Sum, class Team>
ISOTRAIN_HOST_DEVICE void invert_damped(const Sum* sums, double scale, double lift, double* room,
                                        float* result, Team team) {
  // Rounding can leave a large, singular factor further below zero than the damping lifts it.
  for (;; lift = lift > 0x1p-46 ? 4 * lift : 0x1p-44) {
    team.for_each(kFactorElements, [&](int64_t i) {
      room[i] = gradient_of(sums[i]) * scale + (i % (kFactorWidth + 1) == 0 ? lift : 0);
    });
    team.meet();
    if (factorize(room, team)) break;
  }
  double* inverse = room + kFactorElements;
  invert_factorized(room, inverse, team);
  team.for_each(kFactorElements, [&](int64_t i) { result[i] = static_cast<float>(inverse[i]); });
}

}  // namespace isotrain
