#include "ir/ops/layer_norm.h"

#include <fmt/format.h>

#include "ir/autodiff.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

std::string LayerNorm::describe() const { return fmt::format("layer_norm {}", epsilon); }

void LayerNorm::differentiate(Backward& backward) const {
  backward.emit(
      make_op<LayerNormGradient>(),
      {backward.output_gradient(), backward.input(0), backward.input(1), backward.output(1)},
      {0, 1, 2});
}

ValueId layer_norm(Builder& b, const std::string& name, ValueId x, double epsilon) {
  x = b.by_channels(b.replicated(x));
  const ValueId scale = b.channel_parameter(name + ".weight", x, Initializer::constant(1));
  const ValueId shift = b.channel_parameter(name + ".bias", x, Initializer::constant(0));
  return b.apply(make_op<LayerNorm>(epsilon), {x, scale, shift},
                 {b.like(x), b.like(x, [](Shape& tile) {
                    tile.c = 2;
                    tile.type = DType::F32;
                  })});
}

int LayerNormGradient::rounds(const Signature& tiles, int parts) const {
  return column_sums_rounds(tiles.inputs[0], parts);
}

int64_t LayerNormGradient::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  return column_sums_workspace(tiles.inputs[0], device, layer_norm_run(tiles.inputs[0]));
}

}  // namespace isotrain
