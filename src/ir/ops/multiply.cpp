#include "ir/ops/multiply.h"

#include "base/errors.h"
#include "ir/autodiff.h"
#include "ir/ops/bias.h"

namespace isotrain {

void Multiply::differentiate(Backward& backward) const {
  const ValueId dy = backward.output_gradient();
  backward.emit(make_op<Multiply>(by_channel), {dy, backward.input(1)}, {0});
  if (!by_channel) {
    backward.emit(make_op<Multiply>(false), {dy, backward.input(0)}, {1});
  } else if (backward.wants(1)) {
    backward.emit(make_op<SumRows>(),
                  {backward.intermediate(make_op<Multiply>(false), {dy, backward.input(0)})}, {1});
  }
}

ValueId multiply(Builder& b, ValueId x, ValueId y) {
  x = b.replicated(x);
  y = b.replicated(y);
  const Shape left = b.value(x).tiles[0];
  const Shape right = b.value(y).tiles[0];
  if (left != right)
    refuse("{} and {} cannot be multiplied; give them one shape", to_string(left),
           to_string(right));
  return b.apply(make_op<Multiply>(false), {x, y}, {b.like(x)});
}

ValueId layer_scale(Builder& b, const std::string& name, ValueId x, double start) {
  const ValueId gamma = b.channel_parameter(name + ".gamma", x, Initializer::constant(start));
  return b.apply(make_op<Multiply>(true), {x, gamma}, {b.like(x)});
}

}  // namespace isotrain
