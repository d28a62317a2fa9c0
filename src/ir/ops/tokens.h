#pragma once

#include "ir/builder.h"

namespace isotrain {

/// patches, class token, positions -> the class token followed by the patches, plus positions.
struct Embed final : Op {
  std::string describe() const override { return "embed"; }
  void differentiate(Backward& backward) const override;
};

/// dy -> dpatches, dclass, dpositions.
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

/// Creates "cls_token" and "pos_embed".
ValueId embed(Builder& b, ValueId patches, const Initializer& initializer);
ValueId first_token(Builder& b, ValueId tokens);

}  // namespace isotrain
