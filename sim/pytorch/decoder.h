#pragma once

#include "ir/operand_bytes.h"
#include "models/decoder.h"

namespace isotrain {

/// A layer that such libraries run as one unit, and isotrain as primitives. It is only costed, and
/// has no kernel.
struct LibraryOp final : ScratchlessOp {
  enum class Kind : uint8_t {
    Rotary,  ///< packed queries, keys and values -> the same, with keys and values for each head
    Swiglu,  ///< both halves -> the gated one
    CrossEntropy,  ///< a slice of the logits -> its term of the loss
  };

  explicit LibraryOp(Kind of, bool of_gradient = false) : kind(of), is_gradient(of_gradient) {}

  /// What the forward pass takes.
  const Shape& argument(const Signature& tiles) const {
    return is_gradient ? tiles.outputs[0] : tiles.inputs[0];
  }

  std::string describe() const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }
  void differentiate(Backward& backward) const override;

  Kind kind;
  bool is_gradient;
};

/// A decoder as Megatron-LM builds it: a block for each layer, one GEMM for queries, keys and
/// values and one for both halves of a gated MLP, and the vocabulary split among the TP ranks.
Network megatron_decoder(const DecoderConfig& config, int tokens, const GraphOptions& options);

}  // namespace isotrain
