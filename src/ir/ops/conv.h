#pragma once

#include "ir/builder.h"
#include "ir/operand_bytes.h"

namespace isotrain {

/// A square window that slides over a zero-padded image.
struct ConvParams {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  /// More zeros after the last row and column, as TensorFlow pads. A window never has only those.
  int64_t overhang = 0;

  int64_t padded(int64_t length) const { return length + 2 * padding + overhang; }
  int64_t positions(int64_t length) const { return (padded(length) - size) / stride + 1; }
  bool pointwise() const { return size == 1 && stride == 1 && padding == 0; }
  std::string describe() const;
  bool operator==(const ConvParams&) const = default;
};

/// A convolution without bias, or one of its two gradients. A linear layer is the pointwise case.
struct Conv final : Op {
  enum class Pass : uint8_t {
    Forward,         ///< x, weight -> y
    InputGradient,   ///< dy, weight -> dx
    WeightGradient,  ///< dy, x -> dweight
  };
  struct Shapes {
    Shape x, weight, y;
  };

  Conv(ConvParams over, Pass which, bool in_tf32) : window(over), pass(which), tf32(in_tf32) {}
  Shapes shapes(const Signature& tiles) const;
  bool divides() const override { return true; }
  int rounds(const Signature& tiles, int parts) const override;
  std::string describe() const override;
  int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override;
  double flops(const Signature& tiles) const override;
  bool multiplies_in_tf32() const override { return tf32; }
  void differentiate(Backward& backward) const override;

  ConvParams window;
  Pass pass;
  bool tf32;
};

/// A layer's output channels, and whether the slices share them.
struct Outputs {
  int64_t channels = 0;
  int64_t unit = 0;  ///< slices take multiples of this; 0 keeps the output whole
  int groups = 1;    ///< see `Cut::groups`

  static Outputs replicated(int64_t channels) { return {channels}; }
  static Outputs sharded(int64_t channels) { return {channels, 8}; }
  static Outputs of_classifier(const Builder& b, int64_t classes) {
    return b.splits_classes(classes) ? sharded(classes) : replicated(classes);
  }
};

/// Creates "NAME.weight". If `x` is split, each slice multiplies its own input channels and the
/// result is their whole sum; otherwise the result is split as `outputs` asks, if it is wide
/// enough.
ValueId conv(Builder& b, const std::string& name, ValueId x, const Outputs& outputs,
             const ConvParams& window, const Initializer& initializer);

/// The same with a matrix for a weight.
ValueId linear(Builder& b, const std::string& name, ValueId x, const Outputs& outputs,
               const Initializer& initializer);

}  // namespace isotrain
