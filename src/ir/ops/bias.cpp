#include "ir/ops/bias.h"

#include "ir/autodiff.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

void Bias::differentiate(Backward& backward) const {
  backward.pass_gradient_to(0);
  backward.emit(make_op<SumRows>(), {backward.output_gradient()}, {1});
  if (backward.inputs() == 3) backward.pass_gradient_to(2);
}

ValueId bias(Builder& b, const std::string& name, ValueId x) {
  x = b.by_channels(x);
  const ValueId shift = b.channel_parameter(name + ".bias", x, Initializer::constant(0));
  return b.apply(make_op<Bias>(), {x, shift}, {b.like(x)});
}

int SumRows::rounds(const Signature& tiles, int parts) const {
  return column_sums_rounds(tiles.inputs[0], parts);
}

int64_t SumRows::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  return column_sums_workspace(tiles.inputs[0], device);
}

}  // namespace isotrain
