#pragma once

#include "ir/operand_bytes.h"
#include "ir/ops/conv.h"

namespace isotrain {

/// A pass of a convolution whose groups of channels each see only themselves. Its operands are the
/// `Conv`'s, with a weight that has the inputs of one group.
///
/// Its order is that of plain convolutions over bundles of neighbouring groups, whose weights are
/// zero between the groups. Most kernels leave those zeros out.
struct GroupedConv final : Op {
  explicit GroupedConv(Conv pass) : conv(std::move(pass)) {}

  /// The `Conv`'s signature for one bundle, and how many there are.
  Signature of_bundle(const Signature& tiles, DeviceKind device = DeviceKind::Cpu) const;
  int64_t bundles(const Signature& tiles, DeviceKind device = DeviceKind::Cpu) const;
  /// Whether a GPU's tensor cores take all groups as one bundle. cuDNN would first copy groups of
  /// this width into wider ones, which takes longer than multiplying the zeros.
  bool is_dense_on_gpu(const Signature& tiles) const;
  /// Whether it is one of the usual depthwise ones in 16 bits, for which a GPU has our own kernels.
  bool has_strips_on_gpu(const Signature& tiles) const;

  std::string describe() const override { return "grouped " + conv.describe(); }
  int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override;
  double flops(const Signature& tiles) const override { return conv.flops(tiles); }
  bool divides() const override { return true; }
  bool multiplies_in_tf32() const override { return conv.tf32; }
  void differentiate(Backward& backward) const override;

  Conv conv;
};

/// Creates "NAME.weight". It keeps the number of channels, and each slice of `x` has whole groups.
ValueId grouped_conv(Builder& b, const std::string& name, ValueId x, int64_t group_channels,
                     const ConvParams& window, const Initializer& initializer);

}  // namespace isotrain
