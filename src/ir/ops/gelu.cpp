#include "ir/ops/gelu.h"

#include "ir/autodiff.h"

namespace isotrain {

void BiasGelu::differentiate(Backward& backward) const {
  backward.emit(make_op<BiasGeluGradient>(),
                {backward.output_gradient(), backward.input(0), backward.input(1)}, {0, 1});
}

ValueId bias_gelu(Builder& b, const std::string& name, ValueId x) {
  const ValueId shift = b.channel_parameter(name + ".bias", x, Initializer::constant(0));
  return b.apply(make_op<BiasGelu>(), {x, shift}, {b.like(x)});
}

}  // namespace isotrain
