#include "ir/scratch/grouped_conv.h"

#include <numeric>

#include "ir/scratch/winograd.h"

namespace isotrain {

namespace {

/// Wider groups make good plain products.
constexpr int64_t kWidestGroup = 64;
constexpr int64_t kWidestVector = 16;

}  // namespace

int64_t bundled_conv_workspace(const GroupedConv& op, const Signature& tiles, DeviceKind device) {
  const Signature bundle = op.of_bundle(tiles, device);
  const auto [x, weight, y] = op.conv.shapes(bundle);
  const auto copy = [&](const Shape& shape) {
    return round_up((device == DeviceKind::Cpu ? flat(shape.elements()) : shape).bytes(), 256);
  };
  return round_up(op.conv.workspace_bytes(bundle, device), 256) + copy(weight) +
         (op.bundles(tiles, device) > 1 ? copy(x) + copy(y) : 0);
}

GroupedOrder::GroupedOrder(const GroupedConv& op, const Signature& tiles)
    : is_winograd(conv_method(op.conv, op.of_bundle(tiles)) == ConvMethod::Winograd),
      by_taps(conv_method(op.conv, op.of_bundle(tiles)) != ConvMethod::Patches),
      bundle(static_cast<int>(op.conv.shapes(tiles).x.c / op.bundles(tiles))) {}

int64_t multiplied_group(const GroupedConv& op, const Signature& tiles) {
  const Shape weight = op.conv.shapes(tiles).weight;
  const GroupedOrder order(op, tiles);
  const bool has_one_run = order.by_taps || op.conv.pass != Conv::Pass::Forward ||
                           weight.h * weight.w * order.bundle <= kRun;
  if (weight.c == 1 && weight.n >= kWidestVector && has_one_run) return 1;
  const int64_t joined = std::lcm<int64_t>(weight.c, 8);
  return joined <= kWidestGroup && order.bundle % joined == 0 ? joined : 0;
}

Shape depthwise_run_sums(const GroupedConv& op, const Signature& tiles) {
  const auto [x, weight, y] = op.conv.shapes(tiles);
  if (GroupedOrder(op, tiles).is_winograd)
    return {ceil_div(Squares(y).count, kSquaresOfRun), 1, kPoints, x.c};
  return {ceil_div(y.rows(), kRun), 1, weight.h * weight.w, x.c};
}

int64_t grouped_conv_workspace(const GroupedConv& op, const Signature& tiles, DeviceKind device) {
  const auto [x, weight, y] = op.conv.shapes(tiles);
  if (device == DeviceKind::Cuda) {
    // One plan serves the portable kernels, the vendor's, and what takes their place.
    const Shape sums = depthwise_run_sums(op, tiles);
    const bool sums_runs = weight.c == 1 && op.conv.pass == Conv::Pass::WeightGradient;
    return std::max({bundled_conv_workspace(op, tiles, device), library_workspace(tiles.bytes()),
                     sums_runs ? round_up(sums.bytes() + sums.bytes() / sums.n, 256) : 0});
  }
  const int64_t group = multiplied_group(op, tiles);
  if (group == 0) return bundled_conv_workspace(op, tiles, device);
  const int64_t channels = x.c + 2 * kWidestVector;
  const int64_t taps = weight.h * weight.w + kTapsAtOnce;
  int64_t floats = 2 * taps * group * channels + 2 * channels + 4 * (taps + 1) * kPixelsAtOnce;
  if (GroupedOrder(op, tiles).is_winograd)
    floats += 2 * kPoints * (group * channels + WinogradTiling::stride(kPixelsAtOnce * group));
  return round_up(flat(floats).bytes(), 64) + 1024;
}

}  // namespace isotrain
