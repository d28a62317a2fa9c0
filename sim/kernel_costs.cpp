#include "sim/kernel_costs.h"

#include <cmath>

#include "base/errors.h"
#include "compiler/print.h"
#include "ir/ops/attention.h"
#include "ir/ops/fused_conv.h"

namespace isotrain {

namespace {

constexpr double kMicro = 1e-6;
constexpr double kGiga = 1e9;

/// A multiprocessor computes a tile of about this many elements of a product at a time.
constexpr double kTileElements = 128 * 128;

/// A CPU runs all streams in the same way.
std::string kernel_key(const Kernel& kernel, bool on_host, DeviceKind device) {
  return (on_host && device == DeviceKind::Cuda ? "host " : "") + kernel.describe();
}

std::string copy_key(StreamId stream, int64_t bytes) {
  return fmt::format("copy on {}({})", to_string(stream), bytes);
}

std::string op_of(const std::string& key) { return key.substr(0, key.rfind('(')); }

double efficiency(const Cluster::Device& device, const Op& op) {
  if (dynamic_cast<const Attention*>(&op) != nullptr)
    return device.attention_efficiency.value_or(device.flop_efficiency);
  const auto* fused = dynamic_cast<const FusedConv*>(&op);
  const auto* conv = fused != nullptr ? &fused->conv : dynamic_cast<const Conv*>(&op);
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
  const Kernel& kernel = plan.kernels[instruction.kernel];
  return {kernel_key(kernel, stream == StreamId::Host, plan.device), kernel.tiles.bytes()};
}

std::pair<double Cluster::Device::*, const char*> peak_for(const Kernel& kernel) {
  using Device = Cluster::Device;
  const DType type = kernel.tiles.inputs[0].type;
  if (type == DType::BF16) return {&Device::bf16_tflops, "device.bf16_tflops"};
  if (type == DType::F16) return {&Device::fp16_tflops, "device.fp16_tflops"};
  if (kernel.op->multiplies_in_tf32()) return {&Device::tf32_tflops, "device.tf32_tflops"};
  return {&Device::fp32_tflops, "device.fp32_tflops"};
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

/// The multiprocessors work through a product's tiles in waves, and on average half of the last
/// wave is empty. A library splits along whichever matrix is largest.
double KernelCosts::gemm_seconds(const Kernel& kernel) const {
  const double flops = kernel.op->flops(kernel.tiles);
  if (flops == 0) return 0;
  int64_t largest = 0;
  for (const auto* shapes : {&kernel.tiles.inputs, &kernel.tiles.outputs}) {
    for (const Shape& shape : *shapes) largest = std::max(largest, shape.elements());
  }
  const Cluster::Device& device = cluster_.device;
  const double idle_share =
      device.multiprocessors / 2.0 * kTileElements / static_cast<double>(largest);
  const auto [peak, key] = peak_for(kernel);
  return flops * (1 + idle_share) /
         (cluster_.required(device.*peak, key) * 1e12 * efficiency(device, *kernel.op));
}

double KernelCosts::memory_seconds(int64_t bytes) const {
  const Cluster::Device& device = cluster_.device;
  return static_cast<double>(bytes) /
         (cluster_.required(device.memory_gb_per_s, "device.memory_gb_per_s") * kGiga *
          device.memory_efficiency);
}

LocalCost KernelCosts::of(const Kernel& kernel, bool on_host) const {
  const int64_t bytes = kernel.tiles.bytes();
  if (!sizes_.empty()) {
    const bool scales = kernel.op->flops(kernel.tiles) == 0;
    if (const auto cost = calibrated(kernel_key(kernel, on_host, cluster_.kind()), bytes, scales))
      return *cost;
    // A calibration of release 0.2 has only the plain convolutions.
    if (const auto* fused = dynamic_cast<const FusedConv*>(kernel.op.get())) {
      const Kernel plain{make_op<Conv>(fused->conv), fused->of_slice(kernel.tiles)};
      if (const auto cost = calibrated(plain.describe(), bytes, false)) {
        return {cost->seconds * fused->slices() + memory_seconds(bytes - plain.tiles.bytes()),
                Source::Scaled};
      }
    }
  }
  if (on_host && cluster_.kind() == DeviceKind::Cuda) {
    return {static_cast<double>(bytes) /
            (cluster_.required(cluster_.host.memory_gb_per_s, "host.memory_gb_per_s") * kGiga)};
  }
  // A sum, since a kernel near the ridge hides neither side behind the other.
  return {cluster_.device.launch_us * kMicro + gemm_seconds(kernel) + memory_seconds(bytes)};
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
