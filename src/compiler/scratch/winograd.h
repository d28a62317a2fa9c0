#pragma once

#include "ir/ops/conv.h"

namespace isotrain {

/// How the CPU cuts a 3x3 convolution for Winograd's algorithm, into squares of 4x4 results. The
/// plan needs it to size the workspace.
struct WinogradTiling {
  static constexpr int64_t kOutputsTurned = 32;

  /// Whether the algorithm applies, and pays for its transforms, with vectors of `tp_ranks` floats.
  static bool suits(const ConvParams& window, const Shape& x, const Shape& y, int tp_ranks);

  /// From one point's matrix to the next. The odd line keeps the 36 in different cache sets.
  static int64_t stride(int64_t floats) { return round_up(floats, 32) + 16; }

  WinogradTiling(const Shape& x, const Shape& y);

  int64_t down, across;  ///< squares of one image
  int64_t squares;       ///< of all
  bool in_cache;         ///< whether the weight and `at_once` squares fit the second level
  int64_t at_once;
  int64_t workspace_bytes;
};

}  // namespace isotrain
