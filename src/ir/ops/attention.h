#pragma once

#include "ir/builder.h"
#include "ir/operand_bytes.h"

namespace isotrain {

/// Multi-head self-attention. A token's channels are its queries, then its keys, then its values,
/// each head by head. The attention matrix is never kept: the gradient computes it again.
struct Attention final : Op {
  enum class Pass : uint8_t {
    Forward,   ///< qkv -> y, saved (the log of each softmax's denominator)
    Gradient,  ///< dy, qkv, y, saved -> dqkv
  };

  Attention(Pass which, int64_t channels_per_head, bool in_tf32)
      : pass(which), head_width(channels_per_head), tf32(in_tf32) {}
  const Shape& qkv(const Signature& tiles) const {
    return tiles.inputs[pass == Pass::Forward ? 0 : 1];
  }
  std::string describe() const override;
  int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override;
  double flops(const Signature& tiles) const override;
  bool multiplies_in_tf32() const override { return tf32; }
  void differentiate(Backward& backward) const override;

  Pass pass;
  int64_t head_width;
  bool tf32;
};

/// `qkv` may be split by heads.
ValueId attention(Builder& b, ValueId qkv, int64_t head_width);

/// The same of queries, keys and values of one shape that are apart.
ValueId attention_of_parts(Builder& b, const std::vector<ValueId>& parts, int64_t head_width);

}  // namespace isotrain
