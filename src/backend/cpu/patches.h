#pragma once

#include "backend/cpu/onednn.h"

namespace isotrain::cpu {

/// The input of a convolution as a matrix, in which each output position is a row that holds its
/// patch. A pointwise window's patches are the input itself.
class Patches {
 public:
  Patches(const ConvParams& window, const Shape& x, const Shape& y)
      : window_(window), x_(x), y_(y), depth_(window.size * window.size * x.c) {}

  int64_t depth() const { return depth_; }

  /// How many rows to take at a time, so that the rounds are even and each fits the room.
  int64_t rows_at_once(int64_t available_bytes) const;

  /// `rows` of them from `begin` on, written into `room` if need be.
  Matrix unfold(const float* x, int64_t begin, int64_t rows, float* room) const;

  /// Adds rows to where they came from.
  void fold(const float* patches, int64_t begin, int64_t rows, float* dx) const;

 private:
  template <class Visit>
  void for_each_run(int64_t begin, int64_t rows, Visit visit) const;

  ConvParams window_;
  Shape x_, y_;
  int64_t depth_;
};

}  // namespace isotrain::cpu
