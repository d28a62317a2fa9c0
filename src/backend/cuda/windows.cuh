#pragma once

#include <algorithm>

#include "backend/cuda/divisor.h"
#include "backend/cuda/platform.cuh"
#include "base/numerics/order.h"
#include "ir/ops/conv.h"

namespace isotrain::cuda {

/// A window that slides over the images `x` and gives `y`. Pixels are counted through all samples,
/// and taps row by row within the window.
class Sliding {
 public:
  /// A pixel's sample, and its row and column in that.
  struct Place {
    int sample, row, column;
  };

  Sliding(const ConvParams& window, const Shape& images, const Shape& result)
      : x(images),
        y(result),
        size_(window.size),
        stride_(window.stride),
        padding_(static_cast<int>(window.padding)),
        is_padded_(window.padded(0) > 0),
        of_x_{Divisor(x.h), Divisor(x.w)},
        of_y_{Divisor(y.h), Divisor(y.w)} {}

  constexpr int size() const { return size_.value(); }
  constexpr int taps() const { return size() * size(); }
  /// Its number, or -1 outside the window.
  constexpr int tap(int row, int column) const {
    const unsigned furthest = std::max<unsigned>(row, column);
    return furthest < static_cast<unsigned>(size()) ? row * size() + column : -1;
  }
  /// Whether each row of a patch is a piece of a row of x.
  bool has_no_padding() const { return !is_padded_; }
  int stride() const { return stride_.value(); }

  /// How many patches to unfold at a time: all, or whole runs of them.
  int64_t patches_at_once(int64_t room_bytes) const {
    const int64_t most = room_bytes / flat(taps() * x.c, x.type).bytes();
    return most >= y.rows() ? y.rows() : most / kRun * kRun;
  }

  /// Where in x the window of a pixel of y begins, which may be in the padding.
  __device__ Place corner(int out) const {
    const Place at = of_y_.place(out);
    return {at.sample, at.row * stride_.value() - padding_, at.column * stride_.value() - padding_};
  }

  /// The pixel of x at a row and a column of a window, or -1 in the padding.
  __device__ int source(const Place& corner, int i, int j) const {
    const Place at{corner.sample, corner.row + i, corner.column + j};
    const bool is_inside = at.row >= 0 && at.row < of_x_.height.value() && at.column >= 0 &&
                           at.column < of_x_.width.value();
    return is_inside ? of_x_.pixel(at) : -1;
  }

  /// Calls `visit(pixel of y, tap)` for each window that covers a pixel of x. A gradient gathers
  /// its terms this way, in a fixed order, where scattering them would need atomics.
  template <class Visit>
  __device__ void for_each_cover(int pixel, Visit visit) const {
    for_each_cover<1>(of_x_.place(pixel),
                      [&](int out, int down, int across) { visit(out, down * size() + across); });
  }

  /// The same for the windows that meet a square of pixels. `visit(pixel of y, row, column)` gets
  /// the place of the square's first pixel in the window, which may be before its start.
  template <int kSide, class Visit>
  __device__ void for_each_cover(const Place& at, Visit visit) const {
    const int row = at.row + padding_;
    const int column = at.column + padding_;
    const int step = stride_.value();
    const auto last = [&](int first, const Divisor& windows) {
      return std::min(stride_.divide(first + kSide - 1).quotient, windows.value() - 1);
    };
    const int last_column = last(column, of_y_.width);
    for (int i = last(row, of_y_.height); i >= 0 && row - i * step < size(); --i) {
      for (int j = last_column; j >= 0 && column - j * step < size(); --j)
        visit(of_y_.pixel({at.sample, i, j}), row - i * step, column - j * step);
    }
  }

  Shape x, y;

 private:
  struct Sides {
    __device__ Place place(int pixel) const {
      const auto [line, column] = width.divide(pixel);
      const auto [sample, row] = height.divide(line);
      return {sample, row, column};
    }
    __device__ int pixel(const Place& at) const {
      return (at.sample * height.value() + at.row) * width.value() + at.column;
    }

    Divisor height, width;
  };

  Divisor size_, stride_;
  int padding_;
  bool is_padded_;
  Sides of_x_, of_y_;
};

/// Writes a row for each of `rows` pixels of y from `first` on, which holds its patch of x.
void unfold(void* stream, const Sliding& sliding, int64_t first, int64_t rows, const std::byte* x,
            std::byte* patches);

}  // namespace isotrain::cuda
