#include "sim/costs/kernel_costs.h"

#include <cmath>

#include "base/errors.h"
#include "compiler/launches.h"
#include "compiler/print.h"
#include "ir/ops/attention.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/batched.h"
#include "ir/ops/convert.h"
#include "ir/ops/fused_conv.h"
#include "ir/ops/grouped_conv.h"
#include "ir/scratch/attention.h"
#include "ir/scratch/conv.h"

namespace isotrain {

namespace {

/// A CPU runs all streams in the same way. Other numbers of the same tiles are other sizes of one
/// op.
std::pair<std::string, int64_t> kernel_entry(const Kernel& kernel, bool on_host,
                                             DeviceKind device) {
  if (const Batched* batched = as_batched(kernel))
    return {fmt::format("{} x({})", batched->describe_tile(), batched->tiles()),
            batched->tiles() * batched->tile.tiles.bytes()};
  return {(on_host && device == DeviceKind::Cuda ? "host " : "") + kernel.describe(),
          kernel.tiles.bytes()};
}

std::string copy_key(StreamId stream, int64_t bytes) {
  return fmt::format("copy on {}({})", to_string(stream), bytes);
}

std::string op_of(const std::string& key) { return key.substr(0, key.rfind('(')); }

/// A forward product or an input gradient, for another number of samples.
Kernel with_samples(Kernel kernel, int64_t samples) {
  const auto* fused = dynamic_cast<const FusedConv*>(kernel.op.get());
  const std::array tiles = fused != nullptr ? fused->tiles() : std::array{1, 1, 1};
  const int64_t before = kernel.tiles.inputs[0].n;
  for (int i = 0; Shape & input : kernel.tiles.inputs) {
    const bool is_weight = i >= tiles[0] && i < tiles[0] + tiles[1];
    if (!is_weight && input.n == before) input.n = samples;
    ++i;
  }
  for (Shape& output : kernel.tiles.outputs) output.n = samples;
  return kernel;
}

/// A gradient that reads a whole dy, as the kernel that reads its slices and how often that runs.
std::pair<Kernel, int> with_slices_apart(FusedConv op, Signature tiles) {
  op.has_whole_y = false;
  tiles.inputs[0].c /= 2;
  if (op.sums_slices()) {
    tiles.inputs.insert(tiles.inputs.begin(), Shape(tiles.inputs[0]));
  } else {
    op.cut = CutAxis::None;
    tiles.outputs.erase(tiles.outputs.begin());
  }
  return {{make_op<FusedConv>(op), std::move(tiles)}, 2 / op.slices()};
}

double efficiency(const Cluster::Device& device, const Op& op) {
  if (dynamic_cast<const Attention*>(&op) != nullptr)
    return device.attention_efficiency.value_or(device.flop_efficiency);
  const Conv* conv = conv_of(&op);
  const bool slides = conv != nullptr && conv->window.size > conv->window.stride;
  return slides ? device.convolution_efficiency.value_or(device.flop_efficiency)
                : device.flop_efficiency;
}

}  // namespace

std::pair<std::string, int64_t> calibration_entry(const Plan& plan,
                                                  const Instruction& instruction) {
  const StreamId stream = instruction.route.stream;
  if (instruction.route.action == Action::Copy)
    return {copy_key(stream, instruction.inputs[0].bytes), instruction.inputs[0].bytes};
  return kernel_entry(plan.kernels[instruction.kernel], stream == StreamId::Host, plan.device);
}

Peak peak_for(const Kernel& kernel) {
  return peak_for(kernel.tiles.inputs[0].type, kernel.op->multiplies_in_tf32());
}

KernelCosts::KernelCosts(const Cluster& cluster) : cluster_(cluster) {
  for (const auto& [key, kernel] : cluster.calibration.kernels)
    sizes_[op_of(key)][kernel.bytes] = kernel.us;
}

/// An op without products streams through its operands, so its nearest size tells its speed.
std::optional<LocalCost> KernelCosts::calibrated(const std::string& key, int64_t bytes,
                                                 bool scales) const {
  const auto& kernels = cluster_.calibration.kernels;
  if (const auto found = kernels.find(key); found != kernels.end())
    return LocalCost{found->second.us * kMicro, Source::Measured};
  const auto sizes = sizes_.find(op_of(key));
  if (!scales || sizes == sizes_.end()) return std::nullopt;
  const auto wanted = static_cast<double>(bytes);
  const auto [size, us] = *std::ranges::min_element(sizes->second, {}, [&](const auto& entry) {
    return std::abs(std::log(entry.first / wanted));
  });
  return LocalCost{us * kMicro * wanted / size, Source::Scaled};
}

double KernelCosts::gemm_seconds(const Kernel& kernel) const {
  const double flops = kernel.op->flops(kernel.tiles);
  if (flops == 0) return 0;
  const auto [peak, key] = peak_for(kernel);
  return flops / (cluster_.required(cluster_.device.*peak, key) * 1e12 *
                  efficiency(cluster_.device, *tile_of(kernel).op));
}

/// The launches and passes that the CUDA backend makes.
double KernelCosts::gpu_seconds(const Kernel& kernel) const {
  const GpuModel model(cluster_);
  const GpuCalls on_gpu(kernel);
  const Kernel& tile = on_gpu.merged ? *on_gpu.merged : tile_of(kernel);
  const int calls = on_gpu.count;
  const double launches = static_cast<double>(on_gpu.work.launches) / calls;
  const double bytes = static_cast<double>(on_gpu.work.bytes) / calls;
  // The launches around a product, which pad or unfold its operands.
  const auto around = [&](double own_bytes) {
    return model.pass_seconds(calls * std::max(bytes - own_bytes, 0.0), launches - 1);
  };
  if (const Conv* conv = conv_of(tile.op.get())) {
    const std::optional<WidenedStem> stem = widened_stem(*conv, conv_tiles(tile));
    const Signature own = stem ? stem->tiles : conv_tiles(tile);
    const auto own_bytes = static_cast<double>(own.bytes());
    return model.product_seconds(product_of(stem ? stem->op : *conv, own), own_bytes, calls) +
           around(own_bytes);
  }
  if (const auto* grouped = dynamic_cast<const GroupedConv*>(tile.op.get())) {
    const auto own_bytes = static_cast<double>(tile.tiles.bytes());
    return model.grouped_seconds(*grouped, tile.tiles, calls) + around(own_bytes);
  }
  if (const auto* attention = dynamic_cast<const Attention*>(tile.op.get())) {
    const AttentionSize size = attention_size(*attention, tile.tiles);
    if (!cudnn_fuses(*attention, tile.tiles)) {
      const GemmWork scores{size.tokens, size.tokens, size.head_width,
                            size.type,   size.tf32,   size.heads * (size.backward ? 5 : 2)};
      return model.product_seconds(scores, 0, calls) + around(0);
    }
    return model.attention_seconds(size, bytes, calls) *
               (size.backward ? kDeterministicAttention : 1) +
           around(bytes);
  }
  if (const auto* matmul = dynamic_cast<const MatMul*>(tile.op.get()))
    return model.product_seconds(product_of(*matmul, tile.tiles), bytes, calls);
  const bool is_norm = tile.op->norm() != Op::Norm::None;
  return gemm_seconds(kernel) +
         model.pass_seconds(calls * bytes, launches, is_norm ? cluster_.device.norm_share : 1);
}

/// For a device whose multiprocessors are unknown: a sum, since a kernel near the ridge hides
/// neither side behind the other.
double KernelCosts::roofline_seconds(const Kernel& kernel) const {
  const bool on_gpu = cluster_.kind() == DeviceKind::Cuda;
  if (on_gpu && cluster_.device.multiprocessors > 0) return gpu_seconds(kernel);
  const GpuWork work =
      on_gpu ? gpu_work(kernel) : GpuWork{1, 1, kernel.op->touched_bytes(kernel.tiles)};
  return gemm_seconds(kernel) + memory_seconds(work.bytes) +
         cluster_.device.launch_us * kMicro * static_cast<double>(work.chain);
}

double KernelCosts::memory_seconds(int64_t bytes) const {
  const Cluster::Device& device = cluster_.device;
  return static_cast<double>(bytes) /
         (cluster_.required(device.memory_gb_per_s, "device.memory_gb_per_s") * kGiga *
          device.memory_efficiency);
}

/// A product of several grains takes the time of as many single ones. What it saves is in the
/// calibration's `per_doubling`.
std::optional<double> KernelCosts::product_seconds(const Kernel& kernel) const {
  const auto* fused = dynamic_cast<const FusedConv*>(kernel.op.get());
  const int64_t samples = kernel.tiles.inputs[0].n;
  const bool merges = conv_of(kernel.op.get())->pass != Conv::Pass::WeightGradient;
  for (int64_t grain = samples; grain > 0 && (merges || grain == samples);
       grain = grain > 1 ? ceil_div(samples, ceil_div(samples, grain - 1)) : 0) {
    const Kernel one = grain == samples ? kernel : with_samples(kernel, grain);
    const double grains = static_cast<double>(samples) / static_cast<double>(grain);
    if (const auto cost = calibrated(one.describe(), 0, false)) return grains * cost->seconds;
    if (fused == nullptr) continue;
    if (fused->has_whole_y && fused->conv.pass != Conv::Pass::Forward) {
      // A calibration of release 0.3 has no such kernel.
      const auto [apart, calls] = with_slices_apart(*fused, one.tiles);
      if (const auto cost = calibrated(apart.describe(), 0, false))
        return grains * calls * cost->seconds;
    }
    // One of release 0.2 has only the plain convolutions.
    const Kernel plain{make_op<Conv>(fused->conv), fused->of_slice(one.tiles)};
    if (const auto cost = calibrated(plain.describe(), 0, false)) {
      return grains * (cost->seconds * fused->slices() +
                       memory_seconds(one.tiles.bytes() - plain.tiles.bytes()));
    }
  }
  return std::nullopt;
}

/// From a measured kernel that does nearly the same work.
std::optional<double> KernelCosts::related_seconds(const Kernel& kernel) const {
  // A GPU's calibration of release 0.2 has only single tiles.
  if (const Batched* batched = as_batched(kernel)) {
    const auto cost = calibrated(batched->tile.describe(), 0, false);
    return cost ? std::optional(cost->seconds * batched->tiles()) : std::nullopt;
  }
  if (conv_of(kernel.op.get()) != nullptr) return product_seconds(kernel);
  // One of release 0.3 has no activation in a BatchNorm but the ReLU.
  const auto* norm = dynamic_cast<const BatchNorm*>(kernel.op.get());
  if (norm == nullptr || !norm->activation) return std::nullopt;
  const bool is_relu = norm->activation->op == UnaryOp::Relu;
  const Kernel plain{make_op<BatchNorm>(norm->pass, is_relu, norm->epsilon), kernel.tiles};
  const auto cost = calibrated(plain.describe(), kernel.tiles.bytes(), true);
  return cost ? std::optional(cost->seconds) : std::nullopt;
}

LocalCost KernelCosts::of(const Kernel& kernel, bool on_host) const {
  const int64_t bytes = kernel.tiles.bytes();
  if (!sizes_.empty()) {
    const auto [key, size] = kernel_entry(kernel, on_host, cluster_.kind());
    if (const auto cost = calibrated(
            key, size, as_batched(kernel) != nullptr || kernel.op->flops(kernel.tiles) == 0))
      return *cost;
    // A TP rank's share of an activation is such a copy, which no probe on one rank makes.
    if (cluster_.kind() == DeviceKind::Cpu &&
        dynamic_cast<const Convert*>(kernel.op.get()) != nullptr &&
        kernel.tiles.inputs[0].type == kernel.tiles.outputs[0].type)
      return of_copy(StreamId::Upload, bytes / 2);
    if (const auto seconds = related_seconds(kernel)) return {*seconds, Source::Scaled};
  }
  if (on_host && cluster_.kind() == DeviceKind::Cuda) {
    return {static_cast<double>(bytes) /
            (cluster_.required(cluster_.host.memory_gb_per_s, "host.memory_gb_per_s") * kGiga)};
  }
  return {roofline_seconds(kernel)};
}

LocalCost KernelCosts::of_copy(StreamId stream, int64_t bytes) const {
  if (const auto cost = calibrated(copy_key(stream, bytes), bytes, true)) return *cost;
  const Cluster::Device& device = cluster_.device;
  const bool leaves_device = cluster_.kind() == DeviceKind::Cuda && stream != StreamId::Compute;
  // Within one memory, a copy reads and writes each byte.
  return {device.launch_us * kMicro +
          (leaves_device ? static_cast<double>(bytes) / (device.host_gb_per_s * kGiga)
                         : memory_seconds(2 * bytes))};
}

}  // namespace isotrain
