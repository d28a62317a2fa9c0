#pragma once

#include <array>
#include <utility>

#include "ir/operand_bytes.h"
#include "ir/ops/conv.h"

namespace isotrain {

/// A pass of a convolution that does its neighbours' work too, while the result is in cache. It
/// gives the bits of the ops that it stands for.
///
/// Its operands are the `Conv`'s, each with two tiles where it is cut, and then the epilogue's.
struct FusedConv final : Op {
  /// What is done with each row of the result.
  enum class Epilogue : uint8_t {
    None,
    Bias,          ///< bias ->
    BiasResidual,  ///< bias, residual ->
    Residual,      ///< residual ->
    BiasGelu,      ///< bias -> activation; the result itself is kept as it is, for the gradient
    GeluGradient,  ///< x, bias ->
    Deposit,       ///< StepControl -> +Faults; the result is +sums, as in `AccumulateGrad`
  };

  /// With `both_slices`, the axis along which the weight is cut in two equal slices. If each gives
  /// a term of the result, the result is their sum.
  FusedConv(Conv pass, CutAxis both_slices, Epilogue then, int uses_of_weight = 1)
      : conv(std::move(pass)), cut(both_slices), epilogue(then), uses(uses_of_weight) {}

  int slices() const { return cut == CutAxis::None ? 1 : 2; }
  /// How many tiles the `Conv`'s two inputs and its result have.
  std::array<int, 3> tiles() const;
  /// The `Conv`'s signature for one slice.
  Signature of_slice(const Signature& all) const;
  bool sums_slices() const;

  bool divides() const override { return true; }
  int rounds(const Signature& tiles, int parts) const override;
  std::string describe() const override;
  int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override {
    return {1, on.all_in(2) + on.out(0)};
  }
  double flops(const Signature& all) const override;

  Conv conv;
  CutAxis cut;
  Epilogue epilogue;
  int uses;
  /// Whether the slices of y, or of its gradient, lie side by side in one tile. Only a pointwise
  /// convolution that is cut by rows has this.
  bool has_whole_y = false;
};

/// The convolution that a `Conv` or a `FusedConv` computes. Null for any other op.
const Conv* conv_of(const Op* op);

/// The signature of that convolution, for one slice.
Signature conv_tiles(const Kernel& kernel);

}  // namespace isotrain
