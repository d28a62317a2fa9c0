#include "ir/ops/bias.h"

#include "ir/autodiff.h"
#include "ir/ops/dropout.h"

namespace isotrain {

void Bias::differentiate(Backward& backward) const {
  backward.pass_gradient_to(0);
  backward.emit(make_op<SumRows>(), {backward.output_gradient()}, {1});
  if (backward.inputs() == 3) backward.pass_gradient_to(2);
}

ValueId bias(Builder& b, const std::string& name, ValueId x, const BiasOptions& options) {
  if (options.residual != kNoValue) x = b.replicated(x);
  std::vector inputs{
      x, b.channel_parameter(name + ".bias", x, Initializer::constant(0), options.groups)};
  if (options.residual != kNoValue) inputs.push_back(b.replicated(options.residual));
  return b.apply(make_op<Bias>(), inputs, {b.like(x)});
}

ValueId end_branch(Builder& b, const std::string& name, ValueId x, ValueId residual,
                   double drop_path) {
  const DropRates rates{b.options().dropout, drop_path};
  if (!drops(b, rates)) return bias(b, name, x, {.residual = residual});
  return dropout(b, bias(b, name, x), rates, residual);
}

}  // namespace isotrain
