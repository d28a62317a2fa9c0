#pragma once

#include "ir/ops/conv.h"

// How Winograd's algorithm cuts a 3x3 convolution. The plan needs it to size the workspace.

namespace isotrain {

/// A transformed square has 6x6 points, and each point has a matrix product of its own.
inline constexpr int kPoints = 36;

/// A weight gradient's dot products over the squares start a new run after this many, so that the
/// CPU needs no more of them in cache.
inline constexpr int64_t kSquaresOfRun = 32;

/// The squares of 4x4 pixels that cover some images, counted row by row.
struct Squares {
  explicit constexpr Squares(const Shape& images)
      : down(ceil_div(images.h, 4)),
        across(ceil_div(images.w, 4)),
        count(images.n * down * across) {}

  int64_t down, across;  ///< of one image
  int64_t count;         ///< of all
};

/// How the CPU tiles a Winograd convolution of one slice, or of two if the weight has a `cut`.
struct WinogradTiling {
  static constexpr int64_t kOutputsTransposed = 32;

  /// From one point's matrix to the next. The odd line keeps the 36 in different cache sets.
  static int64_t stride(int64_t floats) { return round_up(floats, 32) + 16; }

  WinogradTiling(const Shape& x, const Shape& y, CutAxis cut);

  Squares squares;
  int64_t x_channels, y_channels;  ///< of all slices
  /// The channels of the transforms, which keep two slices' partial sums apart.
  int64_t x_width, y_width;
  bool in_cache;  ///< whether the weight and `at_once` squares fit the second level
  int64_t at_once;
  int64_t workspace_bytes;
};

struct GpuWinogradTiling {
  GpuWinogradTiling(const Shape& x, const Shape& y);

  Squares squares;
  int64_t at_once;
  int64_t workspace_bytes;
};

}  // namespace isotrain
