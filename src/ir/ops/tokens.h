#pragma once

#include "ir/builder.h"
#include "ir/operand_bytes.h"

namespace isotrain {

/// patches, class token, positions [, registers] -> the class token, the registers and the patches.
/// Each patch gets a position added, and so does the class token if there is one more of those.
struct AddClassAndPosition final : ScratchlessOp {
  std::string describe() const override { return "embed"; }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return {1, on.in(0) + on.out(0)}; }
  void differentiate(Backward& backward) const override;
};

/// dy -> dpatches, dclass, dpositions [, dregisters].
struct AddClassAndPositionGradient final : ScratchlessOp {
  std::string describe() const override { return "embed_grad"; }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }
};

/// How the tokens of an `AddClassAndPosition` lie.
struct TokenIndices {
  TokenIndices(const Shape& patch_grid, const Shape& positions, const Shape& tokens)
      : patches(static_cast<int>(patch_grid.h * patch_grid.w)),
        prefix(static_cast<int>(tokens.w) - patches),
        class_positions(static_cast<int>(positions.n) - patches) {}

  /// -1 for a token that has none.
  constexpr int position(int token) const {
    if (token >= prefix) return token - prefix + class_positions;
    return token < class_positions ? 0 : -1;
  }

  int patches, prefix, class_positions;
};

/// Creates "cls_token", "pos_embed", and "reg_token" if there are registers.
ValueId embed(Builder& b, ValueId patches, const Initializer& initializer,
              bool class_has_position = true, int64_t registers = 0);
/// The mean of each sample's tokens, from `first` on.
ValueId mean_of_tokens(Builder& b, ValueId tokens, int64_t first);
ValueId first_token(Builder& b, ValueId tokens);

}  // namespace isotrain
