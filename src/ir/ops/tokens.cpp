#include "ir/ops/tokens.h"

#include "ir/autodiff.h"
#include "ir/primitives/reduce.h"
#include "ir/primitives/views.h"

namespace isotrain {

void AddClassAndPosition::differentiate(Backward& backward) const {
  backward.emit(make_op<AddClassAndPositionGradient>(), {backward.output_gradient()},
                backward.inputs() == 3 ? std::vector{0, 1, 2} : std::vector{0, 1, 2, 3});
}

ValueId embed(Builder& b, ValueId patches, const Initializer& initializer, bool class_has_position,
              int64_t registers) {
  patches = b.by_channels(b.replicated(patches));
  const Shape grid = b.value(patches).tiles[0];
  const auto rows = [&](const char* name, int64_t count) {
    return b.parameter({name, {1, count, grid.c}, {.n = count, .c = grid.c}, {}, initializer});
  };
  std::vector inputs{patches, rows("cls_token", 1),
                     rows("pos_embed", grid.h * grid.w + (class_has_position ? 1 : 0))};
  if (registers > 0) inputs.push_back(rows("reg_token", registers));
  return b.apply(
      make_op<AddClassAndPosition>(), inputs,
      {Value{.tiles = {{.w = 1 + registers + grid.h * grid.w, .c = grid.c, .type = grid.type}}}});
}

ValueId mean_of_tokens(Builder& b, ValueId tokens, int64_t first) {
  const Symbol all(b, tokens);
  return mean(slice(all, -2, first, all.dim(-2)), -2);
}

ValueId first_token(Builder& b, ValueId tokens) {
  const int64_t width = b.value(tokens).channels();
  return view({b, tokens}, {width}, {{static_cast<int>(width), 1}}, 0, "first_token");
}

}  // namespace isotrain
