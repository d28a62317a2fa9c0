#pragma once

#include "backend/cpu/product.h"
#include "ir/ops/conv.h"

namespace isotrain::cpu {

/// The input of a convolution as a matrix, in which each output position is a row that holds its
/// patch. A pointwise window's patches are the input itself.
class Patches {
 public:
  Patches(const ConvParams& window, const Shape& x, const Shape& y)
      : window_(window), x_(x), y_(y), depth_(window.size * window.size * x.c) {}

  int64_t depth() const { return depth_; }

  /// Lists the pixels of x and of y that a tap of the window joins, and returns their number.
  int64_t join(int64_t tap, int64_t* of_x, int64_t* of_y) const;

  /// `rows` of them from `begin` on, written into `room` if need be.
  Matrix unfold(const float* x, int64_t begin, int64_t rows, float* room) const;

  /// Adds rows to where they came from, the last first: so a pixel takes its taps in their order.
  void fold(const float* patches, int64_t begin, int64_t rows, float* dx) const;

 private:
  template <class Visit>
  void for_each_line(int64_t first, int64_t rows, int step, Visit visit) const;

  ConvParams window_;
  Shape x_, y_;
  int64_t depth_;
};

}  // namespace isotrain::cpu
