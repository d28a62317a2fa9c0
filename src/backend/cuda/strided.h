#pragma once

#include <algorithm>

#include "backend/cuda/divisor.h"
#include "ir/ops/rearrange.h"

namespace isotrain::cuda {

/// A `StridedView` that finds its elements without dividing.
class ForwardView {
 public:
  ForwardView() = default;
  explicit ForwardView(const StridedView& view) : offset_(view.offset), count_(view.count) {
    for (int i = 0; i < count_; ++i)
      axes_.at(i) = {Divisor(view.axes.at(i).size), view.axes.at(i).stride};
  }

  constexpr int source(int element) const {
    int place = offset_;
    for (int i = count_ - 1; i > 0; --i) {
      const auto [slower, index] = axes_[i].size.divide(element);
      place += index * axes_[i].stride;
      element = slower;
    }
    return place + element * axes_[0].stride;
  }

 private:
  struct Axis {
    Divisor size;
    int stride = 0;
  };

  int offset_ = 0, count_ = 0;
  std::array<Axis, kMostAxes> axes_{};
};

/// Finds the first element of a view's result that comes from one of its source.
class InverseView {
 public:
  InverseView() = default;
  explicit InverseView(const StridedView& view) : offset_(view.offset) {
    for (int i = view.count - 1, step = 1; i >= 0; step *= view.axes.at(i--).size) {
      const auto [size, stride] = view.axes.at(i);
      if (stride != 0 && size > 1) axes_.at(count_++) = {Divisor(stride), size, step};
    }
    std::ranges::sort(std::span(axes_).first(count_), std::greater(),
                      [](const Axis& axis) { return axis.stride.value(); });
  }

  /// -1 if there is none.
  constexpr int first_copy(int place) const {
    int rest = place - offset_;
    int first = 0;
    for (int i = 0; i < count_ && rest > 0; ++i) {
      const int index = std::min(axes_[i].stride.divide(rest).quotient, axes_[i].size - 1);
      rest -= index * axes_[i].stride.value();
      first += index * axes_[i].step;
    }
    return rest == 0 ? first : -1;
  }

 private:
  struct Axis {
    Divisor stride;
    int size = 1, step = 0;
  };

  int offset_ = 0, count_ = 0;
  std::array<Axis, kMostAxes> axes_{};
};

/// The axes along which a view repeats, as a view of its result: it leads from an element's first
/// copy to all of them, in their order.
inline StridedView repeats_of(const StridedView& view) {
  StridedView repeats;
  for (int i = 0; i < view.count; ++i) {
    int step = 1;
    for (int faster = i + 1; faster < view.count; ++faster) step *= view.axes.at(faster).size;
    if (view.axes.at(i).stride == 0) repeats.append({view.axes.at(i).size, step});
  }
  return repeats;
}

}  // namespace isotrain::cuda
