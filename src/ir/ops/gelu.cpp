#include "ir/ops/gelu.h"

#include "ir/autodiff.h"

namespace isotrain {

void Gelu::differentiate(Backward& backward) const {
  std::vector operands{backward.output_gradient(), backward.input(0)};
  if (has_bias) operands.push_back(backward.input(1));
  backward.emit(make_op<GeluGradient>(has_bias), operands,
                has_bias ? std::vector{0, 1} : std::vector{0});
}

ValueId gelu(Builder& b, ValueId x) { return b.apply(make_op<Gelu>(false), {x}, {b.like(x)}); }

}  // namespace isotrain
