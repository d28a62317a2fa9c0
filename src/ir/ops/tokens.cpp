#include "ir/ops/tokens.h"

#include "ir/autodiff.h"

namespace isotrain {

void Embed::differentiate(Backward& backward) const {
  backward.emit(make_op<EmbedGradient>(), {backward.output_gradient()}, {0, 1, 2});
}

void FirstToken::differentiate(Backward& backward) const {
  backward.emit(make_op<FirstTokenGradient>(), {backward.output_gradient()}, {0});
}

ValueId embed(Builder& b, ValueId patches, const Initializer& initializer) {
  patches = b.replicated(patches);
  const Shape grid = b.value(patches).tiles[0];
  const int64_t tokens = grid.h * grid.w + 1;
  const ValueId first = b.parameter({"cls_token", {1, 1, grid.c}, flat(grid.c), {}, initializer});
  const ValueId positions =
      b.parameter({"pos_embed", {1, tokens, grid.c}, {.n = tokens, .c = grid.c}, {}, initializer});
  return b.apply(make_op<Embed>(), {patches, first, positions},
                 {Value{.tiles = {{.w = tokens, .c = grid.c, .type = grid.type}}}});
}

ValueId first_token(Builder& b, ValueId tokens) {
  return b.apply(make_op<FirstToken>(), {tokens},
                 {b.like(tokens, [](Shape& tile) { tile.w = 1; })});
}

}  // namespace isotrain
