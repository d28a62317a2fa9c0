#pragma once

#include <span>

#include "compiler/placement.h"
#include "ir/operand_bytes.h"

namespace isotrain {

/// An operand that is fused into a kernel's loads or stores, and never materialized. This is a
/// `FusedOperand` by the graph's values.
struct ValueView {
  ValueId value = kNoValue;
  /// Partial values, whose terms are added slice by slice and then along the tree; or one that is
  /// sharded, or whole. Without any, the value itself is meant.
  std::vector<ValueId> sources = {};
  ValueId bias = kNoValue;
  ValueId addend = kNoValue;
  bool kept = false;
};

/// The op of a node with such operands. The node itself names the values that have buffers.
struct ViewedOp final : ScratchlessOp {
  /// A node's own `ViewedOp`, or else a new one without fused operands.
  static ViewedOp of(const Node& node);
  std::string describe() const override { return op->describe(); }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return op->gpu_passes(on); }

  OpPtr op;
  std::vector<ValueView> inputs, outputs;
};

/// The properties of a rank's chunk that decide which operands may be fused.
struct ViewOptions {
  std::span<const TpMode> modes;  ///< of the blocks
  bool holds_all_slices;          ///< also where the mode is to split them
  bool joins_slices;
  bool streams_weights;  ///< so that a block has only its own
};

/// Rewrites a chunk's blocks for a GPU. Joining and taking slices, the slice tree, biases and adds
/// move into the kernels beside them, also from one block into the next. None of that changes a
/// bit. A linear layer on tensor cores also adds its bias, which it then does in every layout.
void use_views(const Graph& graph, std::span<Block> blocks, const ViewOptions& options);

}  // namespace isotrain
