#pragma once

#include "ir/builder.h"
#include "ir/operand_bytes.h"
#include "ir/ops/dropout.h"

namespace isotrain {

/// What is done to attention's scores and weights.
struct AttentionExtras {
  bool is_causal = false;
  /// It has a matrix for each head or one for all, and those for each sequence or once for all.
  /// Minus infinity hides a key, and a query that sees none gives zeros.
  bool has_bias = false;
  bool may_hide_rows = false;  ///< by its bias
  double dropout = 0;
  int layer = 0;  ///< of the dropout

  bool any() const { return is_causal || has_bias || dropout > 0; }
};

/// Multi-head self-attention within each row of tokens, which is a sequence. A token's channels are
/// its queries, then its keys, then its values, each head by head. The attention matrix is never
/// kept: the gradient computes it again.
///
/// The inputs end with the bias, if there is one, and under dropout with each sample's position in
/// the batch, the StepControl and the number of each head.
struct Attention final : Op {
  enum class Pass : uint8_t {
    Forward,   ///< qkv -> y, saved (the log of each softmax's denominator)
    Gradient,  ///< dy, qkv, y, saved -> dqkv [, the gradient of each head's scores]
  };

  Attention(Pass which, int64_t channels_per_head, bool in_tf32, const AttentionExtras& with = {})
      : pass(which), head_width(channels_per_head), tf32(in_tf32), extras(with) {}

  /// With a sample for each sequence.
  Shape qkv(const Signature& tiles) const;
  int bias_input() const { return pass == Pass::Forward ? 1 : 4; }
  int positions_input() const { return bias_input() + (extras.has_bias ? 1 : 0); }
  bool gives_score_gradients(const Signature& tiles) const {
    return pass == Pass::Gradient && tiles.outputs.size() == 2;
  }
  /// From the bias of one sequence to the next, and of one head to the next.
  std::pair<int64_t, int64_t> bias_strides(const Signature& tiles) const;
  Dropout dropout() const { return {{extras.dropout}, extras.layer}; }

  bool divides() const override { return true; }
  std::string describe() const override;
  int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override;
  /// Without the products of the keys that a causal mask hides.
  double flops(const Signature& tiles) const override;
  bool multiplies_in_tf32() const override { return tf32; }
  void differentiate(Backward& backward) const override;

  Pass pass;
  int64_t head_width;
  bool tf32;
  AttentionExtras extras;
};

/// The first group of a `DropoutMask` among the weights of one query.
constexpr int64_t first_dropout_group(int64_t head, int64_t window, int64_t windows, int64_t query,
                                      int64_t tokens) {
  return ((head * windows + window) * tokens + query) * ceil_div(tokens, 4);
}

/// `qkv` may be split by heads. A `bias` is broadcast to windows x heads x queries x keys.
ValueId attention(Builder& b, ValueId qkv, int64_t head_width, AttentionExtras extras = {},
                  ValueId bias = kNoValue);

/// Packs queries, keys and values of one shape.
ValueId packed(Builder& b, const std::vector<ValueId>& parts);

}  // namespace isotrain
