#include "sim/costs/gpu_model.h"

#include <cmath>
#include <limits>

#include "ir/ops/batched.h"

namespace isotrain {

namespace {

/// The tiles of the result among which a library chooses.
constexpr std::array<std::pair<double, double>, 9> kTiles{{{256, 128},
                                                           {128, 256},
                                                           {128, 128},
                                                           {128, 64},
                                                           {64, 128},
                                                           {64, 64},
                                                           {64, 32},
                                                           {32, 64},
                                                           {32, 32}}};
constexpr std::array kQueryTiles{128.0, 192.0};
constexpr double kKeyTile = 64;
constexpr int kMostSplits = 128;
constexpr double kUsualTile = 128;
/// Half of a launch's bytes are found in L2 when they would fill this share of it.
constexpr double kHalfHits = 0.2;

double real(int64_t count) { return static_cast<double>(count); }

}  // namespace

Peak peak_for(DType operands, bool tf32) {
  using Device = Cluster::Device;
  if (operands == DType::BF16) return {&Device::bf16_tflops, "device.bf16_tflops"};
  if (operands == DType::F16) return {&Device::fp16_tflops, "device.fp16_tflops"};
  if (tf32) return {&Device::tf32_tflops, "device.tf32_tflops"};
  return {&Device::fp32_tflops, "device.fp32_tflops"};
}

GemmWork product_of(const Conv& conv, const Signature& tiles) {
  const auto [x, weight, y] = conv.shapes(tiles);
  const bool slides = conv.window.size > conv.window.stride;
  // Tensor cores take the channels of a window's pixel eight at a time.
  const int64_t channels = slides && (conv.tf32 || is_16_bit(x.type)) ? round_up(x.c, 8) : x.c;
  const double depth = real(channels * conv.window.size * conv.window.size);
  GemmWork product{real(y.rows()), real(y.c), depth, x.type, conv.tf32, 1, slides};
  if (conv.pass == Conv::Pass::WeightGradient) std::swap(product.m, product.k);
  if (conv.pass == Conv::Pass::InputGradient) {
    product.m = real(x.rows());
    product.n = real(channels);
    product.k = real(y.elements()) * depth / product.m / product.n;
  }
  return product;
}

GemmWork product_of(const MatMul& matmul, const Signature& tiles) {
  const GemmSize size = matmul.size(tiles);
  return {static_cast<double>(size.rows),
          static_cast<double>(size.columns),
          static_cast<double>(size.depth),
          tiles.inputs[0].type,
          matmul.tf32,
          static_cast<double>(MatMul::batch(tiles))};
}

AttentionSize attention_size(const Attention& attention, const Signature& tiles) {
  const Shape qkv = attention.qkv(tiles);
  return {real(qkv.n * qkv.c) / 3 / real(attention.head_width),
          real(qkv.w),
          real(attention.head_width),
          qkv.type,
          attention.tf32,
          attention.pass == Attention::Pass::Gradient,
          attention.extras.is_causal};
}

double GpuModel::flops_per_multiprocessor(DType type, bool tf32) const {
  const auto [peak, key] = peak_for(type, tf32);
  return cluster_.required(device_.*peak, key) * 1e12 /
         cluster_.required(device_.multiprocessors, "device.multiprocessors");
}

double GpuModel::memory_seconds(double bytes, double efficiency) const {
  const double fullness = device_.l2_mib > 0 ? bytes / (kHalfHits * device_.l2_mib * 0x1p20) : 1e9;
  const double hits = 1 / (1 + fullness * fullness);
  return bytes * (1 - hits + hits / device_.l2_speedup) /
         (cluster_.required(device_.memory_gb_per_s, "device.memory_gb_per_s") * 1e9 * efficiency);
}

double GpuModel::pass_seconds(double bytes, double launches, double share) const {
  const double efficiency = device_.streaming_efficiency.value_or(device_.memory_efficiency);
  return launches * device_.launch_us * kMicro + memory_seconds(bytes, share * efficiency);
}

double GpuModel::grid_seconds(const Grid& grid, int calls) const {
  return std::ceil(grid.blocks * calls / device_.multiprocessors) * grid.block_seconds +
         grid.more_seconds;
}

/// Calls fill each other's launches and last waves, but no branch is faster than by itself.
double GpuModel::side_by_side(const Grid& grid, double launch_us, double bytes, int calls) const {
  const auto together = [&](int count) {
    const double power = device_.overlap;
    return launch_us * kMicro +
           std::pow(std::pow(grid_seconds(grid, count), power) +
                        std::pow(memory_seconds(count * bytes, device_.memory_efficiency), power),
                    1 / power);
  };
  return calls == 1 ? together(1)
                    : std::max(together(calls), real(ceil_div(calls, kBranches)) * together(1));
}

/// The library chooses a tile and a split of the depth as if it had the device to itself.
double GpuModel::product_seconds(const GemmWork& product, double bytes, int calls) const {
  const double peak = flops_per_multiprocessor(product.type, product.tf32);
  const double rate =
      peak * (product.slides ? device_.convolution_efficiency.value_or(device_.flop_efficiency)
                             : device_.flop_efficiency);
  // Slower arithmetic is easier to feed, and wider elements are harder.
  const double appetite = peak * real(bytes_of(product.type)) / 2;
  const double of_16_bits =
      std::max(device_.bf16_tflops, device_.fp16_tflops) * 1e12 / device_.multiprocessors;
  const double fed_side = device_.fed_tile * appetite / std::max(of_16_bits, appetite);
  Grid best{1, std::numeric_limits<double>::infinity()};
  for (const auto& [rows, columns] : kTiles) {
    const double tiles =
        product.count * std::ceil(product.m / rows) * std::ceil(product.n / columns);
    const double depth_seconds =
        product.k * std::max(2 * rows * columns, (rows + columns) * fed_side) / rate;
    const double ends_seconds = device_.tile_us * kMicro * rows * columns / kUsualTile / kUsualTile;
    for (int splits = 1; splits <= kMostSplits; splits *= 2) {
      const Grid grid{tiles * splits, depth_seconds / splits + ends_seconds,
                      splits > 1 ? device_.split_us * kMicro : 0};
      if (grid_seconds(grid, 1) < grid_seconds(best, 1)) best = grid;
    }
  }
  // The power limit lowers the clock of tensor cores that multiply for seconds on end.
  const double sustained = product.tf32 || is_16_bit(product.type) ? device_.sustained_share : 1;
  const double flops = 2 * product.m * product.n * product.k * product.count * calls;
  return std::max(side_by_side(best, device_.launch_us, bytes, calls),
                  flops / (peak * device_.multiprocessors * sustained));
}

/// A depthwise convolution has no use for tensor cores, and streams like a norm. Other groups are
/// costed as the products of their bundles.
double GpuModel::grouped_seconds(const GroupedConv& op, const Signature& tiles, int calls) const {
  const auto bytes = real(tiles.bytes());
  if (op.conv.shapes(tiles).weight.c > 1) {
    GemmWork product = product_of(op.conv, op.of_bundle(tiles, DeviceKind::Cuda));
    product.count = real(op.bundles(tiles, DeviceKind::Cuda));
    return product_seconds(product, bytes, calls);
  }
  const double rate = flops_per_multiprocessor(DType::F32, false) * device_.multiprocessors *
                      device_.flop_efficiency;
  return pass_seconds(calls * bytes, 1, device_.norm_share) + calls * op.flops(tiles) / rate;
}

/// A block takes a tile of one head's queries through all tiles of its keys, or under a causal mask
/// through those up to its own.
double GpuModel::attention_seconds(const AttentionSize& size, double bytes, int calls) const {
  const double rate = flops_per_multiprocessor(size.type, size.tf32) *
                      device_.attention_efficiency.value_or(device_.flop_efficiency);
  const double keys = std::ceil(size.tokens / kKeyTile) * kKeyTile;
  const double passes = size.backward ? device_.attention_backward : 1;
  Grid best{1, std::numeric_limits<double>::infinity()};
  for (const double queries : kQueryTiles) {
    const Grid grid{
        size.heads * std::ceil(size.tokens / queries),
        passes * (4 * queries * (size.is_causal ? std::min(keys, (keys + queries) / 2) : keys) *
                      size.head_width / rate +
                  device_.attention_tile_us * kMicro)};
    if (grid_seconds(grid, 1) < grid_seconds(best, 1)) best = grid;
  }
  return side_by_side(best, device_.attention_launch_us.value_or(device_.launch_us), bytes, calls);
}

}  // namespace isotrain
