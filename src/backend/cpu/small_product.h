#pragma once

#include <array>

#include "base/numerics/order.h"

namespace isotrain::cpu {

/// Memory that will be needed next.
struct Ahead {
  const float* first = nullptr;
  int64_t floats = 0;
};

/// Products of one size, whose matrices lie at even distances.
struct Series {
  int count = 1;
  int64_t a_step = 0, b_step = 0, c_step = 0;
};

/// c = a x b, or c += a x b, for matrices that lie in cache. Packing them first would take as long
/// as multiplying. The columns are a multiple of 8.
struct SmallGemm {
  int64_t rows, columns, depth;
  const float* a;
  int64_t a_row_stride, a_depth_stride;
  const float* b;
  int64_t b_stride;
  float* c;
  int64_t c_stride;
  bool accumulate = false;
  std::array<Ahead, 3> ahead{};  ///< fetched into cache, a line at a time, between the arithmetic
  Series outer = {}, inner = {};
  int64_t run = kRun;
};

}  // namespace isotrain::cpu
