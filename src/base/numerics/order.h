#pragma once

#include <array>

#include "base/integers.h"

// The order of the floating-point operations, which every backend keeps in fp32. It is described in
// docs/arithmetic.md, and the golden digests pin it.

namespace isotrain {

/// Logs and checkpoints name it. Whatever changes a bit of an fp32 result must raise it.
inline constexpr int kArithmeticVersion = 1;

/// A dot product is cut into runs of this many terms. Each run is one chain of fused multiply-adds
/// from +0, and the runs are added in order, to +0. So terms that are zero may be left out or
/// added.
inline constexpr int64_t kRun = 256;

/// A sum along a row gives term i to lane i % 32. Each lane adds its terms in order, to +0, and
/// `halving_sum` joins the lanes.
inline constexpr int kRowLanes = 32;

/// A sum down a column is cut into runs of `kRun` rows. Each run is summed like a row, but in 8
/// lanes. The runs' sums are then a row, in double precision.
inline constexpr int kColumnLanes = 8;

/// Adds the upper half of the lanes to the lower half, until one is left.
template <class T, size_t kLanes>
constexpr T halving_sum(std::array<T, kLanes> lanes) {
  for (size_t half = kLanes / 2; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  }
  return lanes[0];
}

}  // namespace isotrain
