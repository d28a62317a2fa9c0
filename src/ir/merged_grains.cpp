#include "ir/merged_grains.h"

#include "ir/ops/grouped_conv.h"
#include "ir/primitives/matmul.h"
#include "ir/scratch/conv.h"

namespace isotrain {

namespace {

/// Beyond this, some of the libraries' kernels could not count the elements.
constexpr int64_t kMostMergedBytes = int64_t{1} << 31U;

}  // namespace

const Conv* pass_of(const Op* op) {
  const auto* grouped = dynamic_cast<const GroupedConv*>(op);
  return grouped != nullptr ? &grouped->conv : conv_of(op);
}

std::optional<Kernel> merged_grains(const Batched& op, const Signature& all) {
  const Conv* conv = pass_of(op.tile.op.get());
  const Signature& tiles = op.tile.tiles;
  if (op.grains == 1 || conv == nullptr || (!conv->tf32 && !is_16_bit(tiles.inputs[0].type)))
    return std::nullopt;
  const bool of_weight = conv->pass == Conv::Pass::WeightGradient;
  // cuDNN cannot keep the grains' gradients of a weight apart.
  if (of_weight ? conv != op.tile.op.get() || !conv->window.pointwise()
                : is_patch_embedding(*conv, tiles))
    return std::nullopt;

  Kernel merged = op.tile;
  if (of_weight) merged.op = make_op<MatMul>(MatMul::Transposed::Left, conv->tf32);
  // The grains must follow each other without a gap.
  const auto merge = [&](Shape& tile, const Shape& operand) {
    if (operand.bytes() != op.grains * tile.bytes() || operand.bytes() >= kMostMergedBytes)
      return false;
    if (of_weight) tile = {.w = tile.rows(), .c = tile.c, .type = tile.type};
    tile.n *= op.grains;
    return true;
  };
  for (size_t i = 0; i < tiles.inputs.size(); ++i) {
    const Shape& operand = all.inputs[op.inputs[i].first];
    const bool is_weight = i > 0 && !of_weight;
    if (is_weight ? operand.n > 1 : !merge(merged.tiles.inputs[i], operand)) return std::nullopt;
  }
  if (!merge(merged.tiles.outputs[0], all.outputs[op.outputs[0].first])) return std::nullopt;
  return merged;
}

}  // namespace isotrain
