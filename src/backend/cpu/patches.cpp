#include "backend/cpu/patches.h"

#include <algorithm>

namespace isotrain::cpu {

/// Calls `visit(offset in the patches, offset in x, length)` for each run of a patch that lies
/// inside the image.
template <class Visit>
void Patches::for_each_run(int64_t begin, int64_t rows, Visit visit) const {
  int64_t sample = begin / (y_.h * y_.w);
  int64_t out_row = begin / y_.w % y_.h;
  int64_t out_column = begin % y_.w;
  for (int64_t patch = 0; patch < rows; ++patch) {
    const int64_t top = out_row * window_.stride - window_.padding;
    const int64_t left = out_column * window_.stride - window_.padding;
    const int64_t from = std::max<int64_t>(left, 0);
    const int64_t length = (std::min(left + window_.size, x_.w) - from) * x_.c;
    for (int64_t i = std::max<int64_t>(top, 0); i < std::min(top + window_.size, x_.h); ++i) {
      visit(patch * depth_ + ((i - top) * window_.size + from - left) * x_.c,
            ((sample * x_.h + i) * x_.w + from) * x_.c, length);
    }
    if (++out_column < y_.w) continue;
    out_column = 0;
    if (++out_row < y_.h) continue;
    out_row = 0;
    ++sample;
  }
}

Matrix Patches::unfold(const float* x, int64_t begin, int64_t rows, float* room) const {
  if (window_.pointwise()) return {x, depth_};
  if (window_.padding > 0) std::fill_n(room, rows * depth_, 0.0F);
  for_each_run(begin, rows, [=](int64_t patch, int64_t image, int64_t length) {
    std::copy_n(x + image, length, room + patch);
  });
  return {room, depth_};
}

void Patches::fold(const float* patches, int64_t begin, int64_t rows, float* dx) const {
  for_each_run(begin, rows, [=](int64_t patch, int64_t image, int64_t length) {
    for (int64_t i = 0; i < length; ++i) dx[image + i] += patches[patch + i];
  });
}

int64_t Patches::rows_at_once(int64_t available_bytes) const {
  const int64_t most = window_.pointwise() ? y_.rows() : available_bytes / flat(depth_).bytes();
  return std::min(most, round_up(ceil_div(y_.rows(), ceil_div(y_.rows(), most)), 16));
}

}  // namespace isotrain::cpu
