#pragma once

#include <array>

#include "ir/builder.h"

namespace isotrain {

/// The most elements that one sample of a value may have, where a model gives their number itself.
inline constexpr int64_t kMostElementsInSample = int64_t{1} << 30;

/// A view of one sample's elements, as NumPy's and PyTorch's are of an array: the axes of the
/// result, from the slowest to the fastest, and how far each steps through the source.
struct StridedView {
  static constexpr int kMostAxes = 8;
  struct Axis {
    int size = 1;
    int stride = 0;  ///< 0 repeats
  };

  /// The place in the source of an element of the result.
  constexpr int source(int element) const {
    int place = offset;
    for (int i = count - 1; i >= 0; element /= axes[i--].size)
      place += element % axes[i].size * axes[i].stride;
    return place;
  }

  int offset = 0;
  int count = 0;
  std::array<Axis, kMostAxes> axes = {};
};

/// x -> a view of each sample: a reshape, transposition, slice or broadcast. The gradient is
/// dy -> dx, and adds repeats in their order.
struct Rearrange final : Op {
  Rearrange(const StridedView& of, bool backward) : view(of), is_gradient(backward) {}
  std::string describe() const override;
  void differentiate(Backward& backward) const override;

  StridedView view;
  bool is_gradient;
};

/// weight -> a copy of it for each sample. The gradient is dy -> the samples' sum, in their order.
struct RepeatWeight final : Op {
  explicit RepeatWeight(bool backward) : is_gradient(backward) {}
  std::string describe() const override {
    return is_gradient ? "repeat_weight_grad" : "repeat_weight";
  }
  void differentiate(Backward& backward) const override;

  bool is_gradient;
};

/// `axes` must not overlap, unless they repeat. Without any, the elements keep their order.
ValueId rearrange(Builder& b, ValueId x, Shape result, std::vector<StridedView::Axis> axes = {},
                  int offset = 0);

/// One row, in PyTorch's order: channel by channel.
ValueId flatten(Builder& b, ValueId x);

/// Creates the weight `name`. Each sample gets its elements, in rows of its last axis.
ValueId repeat_weight(Builder& b, const std::string& name, const std::vector<int64_t>& dims);

}  // namespace isotrain
