#pragma once

#include <array>

#include "ir/builder.h"
#include "ir/operand_bytes.h"

namespace isotrain {

/// A view of one sample's elements, as NumPy's and PyTorch's are of an array: the axes of the
/// result, from the slowest to the fastest, and how far each steps through the source.
struct StridedView {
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

  /// Adds a fastest axis, or joins it to the last if that steps over it.
  constexpr void append(const Axis& axis) {
    const bool joins = count > 0 && axes[count - 1].stride == int64_t{axis.size} * axis.stride;
    const int before = joins ? axes[--count].size : 1;
    axes.at(count++) = {before * axis.size, axis.stride};
  }

  int offset = 0;
  int count = 0;
  std::array<Axis, kMostAxes> axes = {};
};

/// x -> a view of each sample: a reshape, transposition, slice or broadcast. The gradient is
/// dy -> dx, and adds repeats in their order.
struct Rearrange final : ScratchlessOp {
  Rearrange(const StridedView& of, bool backward, const char* known_as = nullptr)
      : view(of), is_gradient(backward), label(known_as) {}
  std::string describe() const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override;
  void differentiate(Backward& backward) const override;

  StridedView view;
  bool is_gradient;
  const char* label;  ///< what describes it, if that says all
};

/// A weight, or what is computed from weights -> a copy for each sample. The gradient is dy -> the
/// samples' sum, in their order.
struct RepeatWeight final : ScratchlessOp {
  explicit RepeatWeight(bool backward) : is_gradient(backward) {}
  std::string describe() const override {
    return is_gradient ? "repeat_weight_grad" : "repeat_weight";
  }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }
  void differentiate(Backward& backward) const override;

  bool is_gradient;
};

}  // namespace isotrain
