#pragma once

#include <algorithm>
#include <cstring>
#include <utility>

#include "ir/ops/rearrange.h"

namespace isotrain::cpu {

/// Most lines are so short that a call of memcpy would take longer than the copy.
inline void copy_line(const float* from, int64_t length, float* to) {
  constexpr int64_t kPiece = 8;
  if (length < kPiece) {
    for (int64_t i = 0; i < kPiece - 1; ++i) {
      if (i < length) to[i] = from[i];
    }
    return;
  }
  std::memcpy(to + length - kPiece, from + length - kPiece, kPiece * sizeof(float));
  for (int64_t i = 0; i + kPiece < length; i += kPiece) {
    std::memcpy(to + i, from + i, kPiece * sizeof(float));
    asm("");  // or the compiler makes that call of the loop
  }
}

inline void copy_rows(int64_t rows, int64_t width, const float* from, int64_t from_stride,
                      float* to, int64_t to_stride) {
  if (width == 1) {
    for (int64_t row = 0; row < rows; ++row) to[row * to_stride] = from[row * from_stride];
    return;
  }
  for (int64_t row = 0; row < rows; ++row)
    copy_line(from + row * from_stride, width, to + row * to_stride);
}

/// Calls `visit(element, its place in the source, length)` for each run along the last axis, among
/// the elements of a view from `first` to `end`.
template <class Visit>
void for_each_run(const StridedView& view, int64_t first, int64_t end, Visit visit) {
  std::array<int, kMostAxes> index{};
  int64_t place = view.offset;
  for (int i = view.count - 1, rest = static_cast<int>(first); rest > 0;
       rest /= view.axes[i--].size) {
    index[i] = rest % view.axes[i].size;
    place += int64_t{index[i]} * view.axes[i].stride;
  }
  const StridedView::Axis last = view.last();
  for (int64_t within = index[view.count - 1]; first < end; within = 0) {
    const int64_t length = std::min(last.size - within, end - first);
    visit(first, place, length);
    first += length;
    place -= within * last.stride;
    for (int i = view.count - 2; i >= 0; --i) {
      place += view.axes[i].stride;
      if (++index[i] < view.axes[i].size) break;
      place -= int64_t{std::exchange(index[i], 0)} * view.axes[i].stride;
    }
  }
}

/// Copies those elements of a view.
inline void read_view(const StridedView& view, const float* source, int64_t first, int64_t end,
                      float* to) {
  const int64_t stride = view.last().stride;
  for_each_run(view, first, end, [=](int64_t element, int64_t place, int64_t length) {
    float* run = to + (element - first);
    if (stride == 1) return copy_line(source + place, length, run);
    if (stride == 0) return void(std::fill_n(run, length, source[place]));
    for (int64_t i = 0; i < length; ++i) run[i] = source[place + i * stride];
  });
}

}  // namespace isotrain::cpu
