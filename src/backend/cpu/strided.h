#pragma once

#include <algorithm>
#include <cstring>
#include <utility>

#include "ir/ops/rearrange.h"

namespace isotrain::cpu {

inline constexpr int64_t kFloatsOfMove = 8;

/// GCC would split a memcpy of this size into moves of 16 bytes.
inline void copy_at_once(const float* from, float* to) {
  using Floats __attribute__((vector_size(kFloatsOfMove * 4), aligned(4), may_alias)) = float;
  *reinterpret_cast<Floats*>(to) = *reinterpret_cast<const Floats*>(from);
}

/// Most lines are so short that a call of memcpy would take longer than the copy.
inline void copy_line(const float* from, int64_t length, float* to) {
  if (length < kFloatsOfMove) {
    for (int64_t i = 0; i < kFloatsOfMove - 1; ++i) {
      if (i < length) to[i] = from[i];
    }
    return;
  }
  for (int64_t i = 0; i + kFloatsOfMove < length; i += kFloatsOfMove) {
    copy_at_once(from + i, to + i);
    asm("");  // or the compiler makes that call of the loop
  }
  copy_at_once(from + length - kFloatsOfMove, to + length - kFloatsOfMove);
}

inline void copy_rows(int64_t rows, int64_t width, const float* from, int64_t from_stride,
                      float* to, int64_t to_stride) {
  const auto for_each_row = [=](auto copy) {
    for (int64_t row = 0; row < rows; ++row) copy(from + row * from_stride, to + row * to_stride);
  };
  if (width == 1) return for_each_row([](const float* own, float* into) { *into = *own; });
  if (width < kFloatsOfMove || width > 3 * kFloatsOfMove)
    return for_each_row([=](const float* own, float* into) { copy_line(own, width, into); });
  const int64_t last = width - kFloatsOfMove;
  for_each_row([last, middle = std::min(last, kFloatsOfMove)](const float* own, float* into) {
    for (const int64_t at : {int64_t{0}, middle, last}) copy_at_once(own + at, into + at);
  });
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

/// Calls `visit(stride)`, with a constant for the pairs of a rotary embedding.
template <class Visit>
void with_stride(int64_t stride, Visit visit) {
  stride == 2 ? visit(std::integral_constant<int64_t, 2>()) : visit(stride);
}

/// Copies those elements of a view.
inline void read_view(const StridedView& view, const float* source, int64_t first, int64_t end,
                      float* to) {
  const int64_t stride = view.last().stride;
  for_each_run(view, first, end, [=](int64_t element, int64_t place, int64_t length) {
    float* run = to + (element - first);
    if (stride == 1) return copy_line(source + place, length, run);
    if (stride == 0) return void(std::fill_n(run, length, source[place]));
    with_stride(stride, [=](auto step) {
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) run[i] = source[place + i * step];
    });
  });
}

}  // namespace isotrain::cpu
