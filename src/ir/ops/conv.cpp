#include "ir/ops/conv.h"

#include <array>

#include "base/errors.h"
#include "ir/autodiff.h"
#include "ir/scratch/conv.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

namespace {

ValueId apply_weight(Builder& b, Parameter weight, ValueId x, const Outputs& outputs,
                     const ConvParams& window) {
  x = b.by_channels(x);
  const Value input = b.value(x);
  const Shape& image = input.tiles[0];
  if (window.padded(std::min(image.h, image.w)) < window.size) {
    refuse("{} has a {}-pixel window, which a {}x{} input cannot fill; use a larger --image-size",
           weight.name, window.size, image.h, image.w);
  }
  weight.shape = {outputs.channels, window.size, window.size, input.channels()};
  weight.positions = window.positions(image.h) * window.positions(image.w);
  Value y{.tiles = {}, .per_sample = input.per_sample};
  if (input.sharding == Sharding::Sharded) {
    y.sharding = Sharding::Partial;
    weight.cut.axis = CutAxis::Columns;
    weight.cut.groups = input.groups;
    for (const Shape& tile : input.tiles) weight.cut.widths.push_back(tile.c / input.groups);
  } else if (outputs.unit > 0) {
    auto widths = b.slice_widths(outputs.channels / outputs.groups, outputs.unit);
    if (!widths.empty()) {
      y.sharding = Sharding::Sharded;
      y.groups = outputs.groups;
      weight.cut = {CutAxis::Rows, std::move(widths), outputs.groups};
    }
  }
  for (int slice = 0; slice < weight.slices(); ++slice) {
    y.tiles.push_back({1, window.positions(image.h), window.positions(image.w),
                       weight.tile(slice).n, image.type});
    if (window.pointwise()) y.tiles.back().folded = image.folded;
  }
  const ValueId product = b.apply(make_op<Conv>(window, Conv::Pass::Forward, b.options().tf32),
                                  {x, b.parameter(std::move(weight))}, {y});
  return y.sharding == Sharding::Partial ? b.replicated(product) : product;
}

}  // namespace

std::string ConvParams::describe() const {
  return fmt::format("k{} s{} p{}{}", size, stride, padding,
                     overhang > 0 ? fmt::format("+{}", overhang) : "");
}

Conv::Shapes Conv::shapes(const Signature& tiles) const {
  if (pass == Pass::Forward) return {tiles.inputs[0], tiles.inputs[1], tiles.outputs[0]};
  if (pass == Pass::InputGradient) return {tiles.outputs[0], tiles.inputs[1], tiles.inputs[0]};
  return {tiles.inputs[1], tiles.outputs[0], tiles.inputs[0]};
}

std::string Conv::describe() const {
  const std::string suffix =
      std::array{"", "_input_grad", "_weight_grad"}.at(static_cast<size_t>(pass)) +
      std::string(tf32 ? " tf32" : "");
  if (window.pointwise()) return fmt::format("linear{}", suffix);
  return fmt::format("conv{} {}", suffix, window.describe());
}

double Conv::flops(const Signature& tiles) const {
  const Shapes all = shapes(tiles);
  return 2.0 * static_cast<double>(all.y.rows()) * static_cast<double>(all.weight.elements());
}

void Conv::differentiate(Backward& backward) const {
  backward.emit(make_op<Conv>(window, Pass::InputGradient, tf32),
                {backward.output_gradient(), backward.input(1)}, {0});
  backward.emit(make_op<Conv>(window, Pass::WeightGradient, tf32),
                {backward.output_gradient(), backward.input(0)}, {1});
}

ValueId conv(Builder& b, const std::string& name, ValueId x, const Outputs& outputs,
             const ConvParams& window, const Initializer& initializer) {
  const std::vector dims{outputs.channels, b.value(x).channels(), window.size, window.size};
  return apply_weight(b, {name + ".weight", dims, {}, {}, initializer}, x, outputs, window);
}

ValueId linear(Builder& b, const std::string& name, ValueId x, const Outputs& outputs,
               const Initializer& initializer) {
  const std::vector dims{outputs.channels, b.value(x).channels()};
  return apply_weight(b, {name + ".weight", dims, {}, {}, initializer}, x, outputs, ConvParams{});
}

int Conv::rounds(const Signature& tiles, int parts) const {
  return conv_rounds(*this, tiles, parts);
}

int64_t Conv::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  return conv_workspace(*this, tiles, device);
}

GpuPasses Conv::gpu_passes(const OperandBytes& on) const {
  const auto [x, weight, y] = shapes(on.tiles());
  if (const std::optional<WidenedStem> stem = widened_stem(*this, on.tiles())) {
    const Conv::Shapes wider = shapes(stem->tiles);
    const Shape& read_back = pass == Conv::Pass::Forward ? wider.weight : weight;
    return {3, on.tiles().bytes() + 2 * wider.x.bytes() + wider.weight.bytes() + read_back.bytes()};
  }
  if (!is_patch_embedding(*this, on.tiles())) return {1, on.tiles().bytes()};
  const int64_t patches = y.rows() * weight.bytes() / weight.n;
  const int64_t unfolded = 3 * patches + weight.bytes() + y.bytes();
  if (pass != Conv::Pass::WeightGradient) return {2, unfolded};
  return {3, unfolded + 2 * flat(weight.elements()).bytes()};
}

}  // namespace isotrain
