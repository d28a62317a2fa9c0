#include "ir/ops/attention.h"

#include <fmt/format.h>

#include "ir/autodiff.h"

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
  const Value y = b.like(qkv, [](Shape& tile) { tile.c /= 3; });
  const Value saved =
      b.like(qkv, [&](Shape& tile) { tile = {1, tile.c / 3 / head_width, tile.w}; });
  return b.apply(make_op<Attention>(Attention::Pass::Forward, head_width, b.options().tf32), {qkv},
                 {y, saved});
}

}  // namespace isotrain
