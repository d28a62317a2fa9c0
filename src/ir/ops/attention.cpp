#include "ir/ops/attention.h"

#include "base/errors.h"
#include "ir/autodiff.h"
#include "ir/ops/channels.h"

namespace isotrain {

std::string Attention::describe() const {
  return fmt::format("attention{} d{}{}", pass == Pass::Forward ? "" : "_grad", head_width,
                     tf32 ? " tf32" : "");
}

double Attention::flops(const Signature& tiles) const {
  const Shape& y = pass == Pass::Forward ? tiles.outputs[0] : tiles.inputs[0];
  const double products = pass == Pass::Forward ? 2 : 5;
  return products * 2 * static_cast<double>(y.elements()) * static_cast<double>(y.w);
}

void Attention::differentiate(Backward& backward) const {
  backward.emit(
      make_op<Attention>(Pass::Gradient, head_width, tf32),
      {backward.output_gradient(), backward.input(0), backward.output(0), backward.output(1)}, {0});
}

ValueId attention(Builder& b, ValueId qkv, int64_t head_width) {
  if (const Shape tile = b.value(qkv).tiles[0]; tile.h != 1 || tile.c % (3 * head_width) != 0) {
    refuse(
        "attention needs a row of tokens with queries, keys and values in heads of {}, and gets "
        "{}x{}x{}; rearrange them",
        head_width, tile.h, tile.w, tile.c);
  }
  const Value y = b.like(qkv, [](Shape& tile) { tile.c /= 3; });
  const Value saved =
      b.like(qkv, [&](Shape& tile) { tile = {1, tile.c / 3 / head_width, tile.w}; });
  return b.apply(make_op<Attention>(Attention::Pass::Forward, head_width, b.options().tf32), {qkv},
                 {y, saved});
}

ValueId attention_of_parts(Builder& b, const std::vector<ValueId>& parts, int64_t head_width) {
  const auto is_alike = [&](ValueId part) {
    return b.value(part).tiles == b.value(parts[0]).tiles;
  };
  if (parts.size() != 3 || !std::ranges::all_of(parts, is_alike))
    refuse("attention needs queries, keys and values of one shape; give those three");
  const Value packed = b.like(parts[0], [](Shape& tile) { tile.c *= 3; });
  return attention(b, b.apply(make_op<Concatenate>(), parts, {packed}), head_width);
}

}  // namespace isotrain
