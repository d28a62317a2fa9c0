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

  static constexpr StridedView whole(int64_t elements) {
    return {0, 1, {{{static_cast<int>(elements), 1}}}};
  }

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

  constexpr const Axis& last() const { return axes.at(count - 1); }
  bool repeats() const;
  /// Whether it visits the first elements of the source, one after the other.
  bool keeps_order() const;
  /// The longest runs in which all of it, and a source of so many elements, can be moved.
  int64_t run(int64_t source_elements) const;
  std::string describe() const;

  int offset = 0;
  int count = 0;
  std::array<Axis, kMostAxes> axes = {};
};

/// x -> a view of each sample: a reshape, transposition, slice or broadcast. The gradient is
/// dy -> dx, and adds repeats in their order.
struct Rearrange final : ScratchlessOp {
  Rearrange(const StridedView& of, bool backward, const char* known_as = nullptr)
      : view(of), is_gradient(backward), label(known_as) {}
  bool divides() const override { return true; }
  std::string describe() const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override;
  int64_t touched_bytes(const Signature& tiles) const override;
  void differentiate(Backward& backward) const override;

  StridedView view;
  bool is_gradient;
  const char* label;  ///< what describes it, if that says all
};

inline constexpr int kMostSummedViews = 8;

/// The gradients of several views of one value -> their sum, in their order. No view repeats.
struct SumOfViews final : ScratchlessOp {
  explicit SumOfViews(std::vector<StridedView> of) : views(std::move(of)) {}
  bool divides() const override { return true; }
  std::string describe() const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }

  std::vector<StridedView> views;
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
