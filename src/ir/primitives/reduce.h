#pragma once

#include "ir/operand_bytes.h"
#include "ir/primitives/map_program.h"
#include "ir/primitives/symbol.h"

namespace isotrain {

/// x -> its sum or its maximum over one run of axes: those on which the output has the length 1,
/// perhaps with that of the samples. A run that ends with the last axis is summed in the lanes of
/// base/numerics/order.h, and any other in its order. A maximum takes a NaN for infinity.
struct Reduce final : ScratchlessOp {
  enum class Kind : uint8_t { Sum, Max };

  /// The input as an array of three axes, of which the middle one is reduced.
  struct Extents {
    explicit Extents(const Signature& tiles);

    int64_t outer = 1, length = 1, inner = 1;
  };

  explicit Reduce(Kind which) : kind(which) {}

  std::string describe() const override { return kind == Kind::Sum ? "reduce_sum" : "reduce_max"; }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }
  void differentiate(Backward& backward) const override;

  /// What an element counts as in a maximum, so that no order of the comparisons matters.
  static constexpr float ordered(float x) {
    return x <= std::numeric_limits<float>::max() ? x + 0.0F
                                                  : std::numeric_limits<float>::infinity();
  }

  Kind kind;
};

// Each keeps its axis, with a length of 1. A sum is in fp32, and a mean has the type of `x`.
Symbol sum(Symbol x, int axis);
Symbol mean(Symbol x, int axis);
Symbol amax(Symbol x, int axis);

/// Each slice's own maxima along the axis that cuts `x`, side by side. They have no gradient.
Symbol slice_maxima(Symbol x);
/// `x` in fp32 less its maxima, which have no gradient: for what such a shift does not change.
Symbol below_maxima(Symbol x, int axis);

/// The result is in fp32. A row whose elements are all minus infinity gives zeros.
Symbol softmax(Symbol x, int axis);

/// Emits the gradient of an input that a `Map` has broadcast: the sums of what `gradient` gives
/// for each element of the output.
void emit_unbroadcast(Backward& backward, int input, const MapProgram& gradient,
                      const std::vector<ValueId>& operands);

}  // namespace isotrain
