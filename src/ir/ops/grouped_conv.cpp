#include "ir/ops/grouped_conv.h"

#include "base/errors.h"
#include "ir/autodiff.h"
#include "ir/scratch/grouped_conv.h"

namespace isotrain {

namespace {

constexpr int64_t kWidestBundle = 128;
constexpr int64_t kWidestOnTensorCores = 1024;

}  // namespace

bool GroupedConv::is_dense_on_gpu(const Signature& tiles) const {
  const Shape weight = conv.shapes(tiles).weight;
  return (conv.tf32 || is_16_bit(weight.type)) && 32 % weight.c != 0 && weight.c % 32 != 0 &&
         weight.n <= kWidestOnTensorCores;
}

bool GroupedConv::has_strips_on_gpu(const Signature& tiles) const {
  const Shape weight = conv.shapes(tiles).weight;
  return is_16_bit(weight.type) && weight.c == 1 && weight.n % 4 == 0 && conv.window.stride <= 2 &&
         (weight.h == 3 || weight.h == 5 || weight.h == 7);
}

int64_t GroupedConv::bundles(const Signature& tiles, DeviceKind device) const {
  if (device == DeviceKind::Cuda && is_dense_on_gpu(tiles)) return 1;
  const Shape weight = conv.shapes(tiles).weight;
  const int64_t groups = weight.n / weight.c;
  int64_t count = std::min(ceil_div(weight.n, kWidestBundle), groups);
  while (groups % count != 0) ++count;
  return count;
}

Signature GroupedConv::of_bundle(const Signature& tiles, DeviceKind device) const {
  auto [x, weight, y] = conv.shapes(tiles);
  x.c = y.c = weight.n = weight.c = x.c / bundles(tiles, device);
  if (conv.pass == Conv::Pass::Forward) return {{x, weight}, {y}};
  if (conv.pass == Conv::Pass::InputGradient) return {{y, weight}, {x}};
  return {{y, x}, {weight}};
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
  if (const Shape& image = input.tiles[0]; window.padded(std::min(image.h, image.w)) < window.size)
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
  return grouped_conv_workspace(*this, tiles, device);
}

GpuPasses GroupedConv::gpu_passes(const OperandBytes& on) const {
  const auto [x, weight, y] = conv.shapes(on.tiles());
  if (has_strips_on_gpu(on.tiles()) && conv.pass == Conv::Pass::WeightGradient)
    return {2, on.tiles().bytes()};
  if ((conv.tf32 || is_16_bit(x.type)) && !is_dense_on_gpu(on.tiles()))
    return {1, on.tiles().bytes()};
  if (weight.c == 1) {
    if (conv.pass != Conv::Pass::WeightGradient) return {1, on.tiles().bytes()};
    return {3, on.tiles().bytes() + 2 * depthwise_run_sums(*this, on.tiles()).bytes()};
  }
  const int64_t count = bundles(on.tiles(), DeviceKind::Cuda);
  const Signature bundle = of_bundle(on.tiles(), DeviceKind::Cuda);
  const Conv::Shapes dense = conv.shapes(bundle);
  const int64_t copied = count > 1 ? 2 * (dense.x.bytes() + dense.y.bytes()) : 0;
  return {count * (count > 1 ? 4 : 2),
          count * (bundle.bytes() + dense.weight.bytes() + copied) + weight.bytes()};
}

}  // namespace isotrain
