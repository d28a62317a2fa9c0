#pragma once

#include <algorithm>

#include "backend/cuda/platform.cuh"
#include "base/numerics/order.h"
#include "ir/ops/conv.h"

namespace isotrain::cuda {

/// A window that slides over the images `x` and gives `y`. Pixels are counted through all samples,
/// and taps row by row within the window.
struct Sliding {
  ConvParams window;
  Shape x, y;

  /// How many patches to unfold at a time: all, or whole runs of them.
  int64_t patches_at_once(int64_t room_bytes) const {
    const int64_t most = room_bytes / flat(window.size * window.size * x.c, x.type).bytes();
    return most >= y.rows() ? y.rows() : most / kRun * kRun;
  }

  /// The pixel of x under a tap of the window at a pixel of y, or -1 in the padding.
  __device__ int64_t source(int64_t out, int64_t tap) const {
    const int64_t row = out / y.w % y.h * window.stride - window.padding + tap / window.size;
    const int64_t column = out % y.w * window.stride - window.padding + tap % window.size;
    if (row < 0 || row >= x.h || column < 0 || column >= x.w) return -1;
    return (out / (y.h * y.w) * x.h + row) * x.w + column;
  }

  /// Calls `visit(pixel of y, tap)` for each window that covers a pixel of x. A gradient gathers
  /// its terms this way, in a fixed order, where scattering them would need atomics.
  template <class Visit>
  __device__ void for_each_cover(int64_t pixel, Visit visit) const {
    const int64_t row = pixel / x.w % x.h + window.padding;
    const int64_t column = pixel % x.w + window.padding;
    const int64_t first_row = pixel / (x.h * x.w) * y.h;
    for (int64_t i = std::min(row / window.stride, y.h - 1);
         i >= 0 && row - i * window.stride < window.size; --i) {
      for (int64_t j = std::min(column / window.stride, y.w - 1);
           j >= 0 && column - j * window.stride < window.size; --j) {
        visit((first_row + i) * y.w + j,
              (row - i * window.stride) * window.size + column - j * window.stride);
      }
    }
  }
};

/// Writes a row for each of `rows` pixels of y from `first` on, which holds its patch of x.
void unfold(void* stream, const Sliding& sliding, int64_t first, int64_t rows, const std::byte* x,
            std::byte* patches);

}  // namespace isotrain::cuda
