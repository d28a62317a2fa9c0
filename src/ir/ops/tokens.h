#pragma once

#include "ir/builder.h"

namespace isotrain {

/// patches, class token, positions [, registers] -> the class token, the registers and the patches.
/// Each patch gets a position added, and so does the class token if there is one more of those.
struct Embed final : Op {
  std::string describe() const override { return "embed"; }
  void differentiate(Backward& backward) const override;
};

/// dy -> dpatches, dclass, dpositions [, dregisters].
struct EmbedGradient final : Op {
  std::string describe() const override { return "embed_grad"; }
};

/// tokens -> the first of each sample.
struct FirstToken final : Op {
  std::string describe() const override { return "first_token"; }
  void differentiate(Backward& backward) const override;
};

/// dy -> dtokens.
struct FirstTokenGradient final : Op {
  std::string describe() const override { return "first_token_grad"; }
};

/// tokens -> the mean of each sample's, from `first` on. The gradient is dy -> dtokens.
struct MeanOfTokens final : Op {
  MeanOfTokens(int64_t from, bool backward) : first(from), is_gradient(backward) {}
  std::string describe() const override {
    return (is_gradient ? "mean_of_tokens_grad " : "mean_of_tokens ") + std::to_string(first);
  }
  void differentiate(Backward& backward) const override;

  int64_t first;
  bool is_gradient;
};

/// How the tokens of an `Embed` lie.
struct TokenPlaces {
  TokenPlaces(const Shape& patch_grid, const Shape& positions, const Shape& tokens)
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
ValueId mean_of_tokens(Builder& b, ValueId tokens, int64_t first);
ValueId first_token(Builder& b, ValueId tokens);

}  // namespace isotrain
