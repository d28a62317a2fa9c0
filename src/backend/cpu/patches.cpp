#include "backend/cpu/patches.h"

#include <algorithm>

#include "backend/cpu/strided.h"

namespace isotrain::cpu {

/// Calls `visit(patch, offset in it, offset in x, length)` for what lies inside the image of each
/// line of `rows` patches, which start at `first` and are `step` apart: 1 or -1. Before a patch
/// that has padding, it calls `visit` with a length of 0.
template <class Visit>
void Patches::for_each_line(int64_t first, int64_t rows, int step, Visit visit) const {
  for (int64_t patch = first; rows > 0;) {
    const int64_t sample = patch / (y_.h * y_.w);
    const int64_t top = patch / y_.w % y_.h * window_.stride - window_.padding;
    const int64_t first_line = std::max<int64_t>(top, 0);
    const int64_t end_line = std::min(top + window_.size, x_.h);
    for (int64_t column = patch % y_.w; rows > 0 && column >= 0 && column < y_.w;
         column += step, patch += step, --rows) {
      const int64_t left = column * window_.stride - window_.padding;
      const int64_t from = std::max<int64_t>(left, 0);
      const int64_t length = (std::min(left + window_.size, x_.w) - from) * x_.c;
      if (length <= 0 || (end_line - first_line) * length != depth_) visit(patch, 0, 0, 0);
      for (int64_t i = first_line; length > 0 && i < end_line; ++i) {
        visit(patch, ((i - top) * window_.size + from - left) * x_.c,
              ((sample * x_.h + i) * x_.w + from) * x_.c, length);
      }
    }
  }
}

Matrix Patches::unfold(const float* x, int64_t begin, int64_t rows, float* room) const {
  if (window_.pointwise()) return {x + begin * depth_, depth_};
  const int64_t size = window_.size, stride = window_.stride, padding = window_.padding;
  const auto copy_each = [&](int64_t first, int64_t end) {
    for_each_line(first, end - first, 1,
                  [&](int64_t patch, int64_t offset, int64_t image, int64_t length) {
                    float* to = room + (patch - begin) * depth_;
                    if (length == 0) return void(std::fill_n(to, depth_, 0.0F));
                    copy_line(x + image, length, to + offset);
                  });
  };
  // In a line of y, the patches that have no padding are copied together.
  const int64_t first_whole = ceil_div(padding, stride);
  const int64_t end_whole = (x_.w + padding + stride - size) / stride;
  for (int64_t patch = begin, end = begin; patch < begin + rows; patch = end) {
    const int64_t line = patch / y_.w;
    end = std::min((line + 1) * y_.w, begin + rows);
    const int64_t top = line % y_.h * stride - padding;
    const bool is_inside = top >= 0 && top + size <= x_.h;
    const int64_t first = is_inside ? std::clamp(line * y_.w + first_whole, patch, end) : end;
    const int64_t last = std::clamp(line * y_.w + end_whole, first, end);
    const int64_t corner =
        (line / y_.h * x_.h + top) * x_.w + (first - line * y_.w) * stride - padding;
    copy_each(patch, first);
    for (int64_t i = 0; first < last && i < size; ++i) {
      copy_rows(last - first, size * x_.c, x + (corner + i * x_.w) * x_.c, stride * x_.c,
                room + (first - begin) * depth_ + i * size * x_.c, depth_);
    }
    copy_each(last, end);
  }
  return {room, depth_};
}

void Patches::fold(const float* patches, int64_t begin, int64_t rows, float* dx) const {
  for_each_line(begin + rows - 1, rows, -1,
                [&](int64_t patch, int64_t offset, int64_t image, int64_t length) {
                  const float* from = patches + (patch - begin) * depth_ + offset;
#pragma omp simd
                  for (int64_t i = 0; i < length; ++i) dx[image + i] += from[i];
                });
}

int64_t Patches::join(int64_t tap, int64_t* of_x, int64_t* of_y) const {
  const int64_t down = tap / window_.size - window_.padding;
  const int64_t across = tap % window_.size - window_.padding;
  int64_t count = 0;
  for (int64_t line = 0; line < y_.n * y_.h; ++line) {
    const int64_t i = line % y_.h * window_.stride + down;
    const int64_t start = (line / y_.h * x_.h + i) * x_.w;
    for (int64_t column = 0; i >= 0 && i < x_.h && column < y_.w; ++column) {
      const int64_t j = column * window_.stride + across;
      if (j < 0 || j >= x_.w) continue;
      of_x[count] = start + j;
      of_y[count++] = line * y_.w + column;
    }
  }
  return count;
}

}  // namespace isotrain::cpu
