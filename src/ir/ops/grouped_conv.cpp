#include "ir/ops/grouped_conv.h"

#include "base/errors.h"
#include "ir/autodiff.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

namespace {

constexpr int64_t kWidestBundle = 128;

}  // namespace

int64_t GroupedConv::bundles(const Signature& tiles) const {
  const Shape weight = conv.shapes(tiles).weight;
  const int64_t groups = weight.n / weight.c;
  int64_t count = std::min(ceil_div(weight.n, kWidestBundle), groups);
  while (groups % count != 0) ++count;
  return count;
}

Signature GroupedConv::of_bundle(const Signature& tiles) const {
  auto [x, weight, y] = conv.shapes(tiles);
  x.c = y.c = weight.n = weight.c = x.c / bundles(tiles);
  if (conv.pass == Conv::Pass::Forward) return {{x, weight}, {y}};
  if (conv.pass == Conv::Pass::InputGradient) return {{y, weight}, {x}};
  return {{y, x}, {weight}};
}

double GroupedConv::flops(const Signature& tiles) const {
  return static_cast<double>(bundles(tiles)) * conv.flops(of_bundle(tiles));
}

void GroupedConv::differentiate(Backward& backward) const {
  backward.emit(make_op<GroupedConv>(Conv(conv.window, Conv::Pass::InputGradient, conv.tf32)),
                {backward.output_gradient(), backward.input(1)}, {0});
  backward.emit(make_op<GroupedConv>(Conv(conv.window, Conv::Pass::WeightGradient, conv.tf32)),
                {backward.output_gradient(), backward.input(0)}, {1});
}

ValueId grouped_conv(Builder& b, const std::string& name, ValueId x, int64_t group_channels,
                     const ConvParams& window, const Initializer& initializer) {
  x = b.by_channels(b.value(x).groups == 1 ? x : b.replicated(x));
  const Value input = b.value(x);
  if (const Shape& image = input.tiles[0];
      std::min(image.h, image.w) + 2 * window.padding < window.size)
    refuse("{} has a {}-pixel window, which a {}x{} input cannot fill; use a larger one", name,
           window.size, image.h, image.w);
  Parameter weight{name + ".weight",
                   {input.channels(), group_channels, window.size, window.size},
                   {input.channels(), window.size, window.size, group_channels},
                   {},
                   initializer};
  for (const Shape& tile : input.tiles) {
    if (tile.c % group_channels != 0)
      refuse("{} has groups of {} channels, and a slice of {}; lower --max-tp", name,
             group_channels, tile.c);
    if (input.sharding == Sharding::Sharded) weight.cut.widths.push_back(tile.c);
  }
  if (input.sharding == Sharding::Sharded) weight.cut.axis = CutAxis::Rows;
  const Value y = b.like(x, [&](Shape& tile) {
    tile.h = window.positions(tile.h);
    tile.w = window.positions(tile.w);
  });
  return b.apply(make_op<GroupedConv>(Conv(window, Conv::Pass::Forward, b.options().tf32)),
                 {x, b.parameter(std::move(weight))}, {y});
}

int64_t GroupedConv::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  // A bundle's convolution, and copies of its three operands.
  const Signature bundle = of_bundle(tiles);
  const auto [x, weight, y] = conv.shapes(bundle);
  const auto copy = [&](const Shape& shape) {
    return round_up((device == DeviceKind::Cpu ? flat(shape.elements()) : shape).bytes(), 256);
  };
  return round_up(conv.workspace_bytes(bundle, device), 256) + copy(weight) +
         (bundles(tiles) > 1 ? copy(x) + copy(y) : 0);
}

GpuPasses GroupedConv::gpu_passes(const OperandBytes& on) const {
  const int64_t count = bundles(on.tiles());
  const Signature bundle = of_bundle(on.tiles());
  const auto [x, weight, y] = conv.shapes(bundle);
  const int64_t copied = count > 1 ? 2 * (x.bytes() + y.bytes()) : 0;
  return {count * (count > 1 ? 4 : 2), count * (bundle.bytes() + weight.bytes() + copied) +
                                           conv.shapes(on.tiles()).weight.bytes()};
}

}  // namespace isotrain
