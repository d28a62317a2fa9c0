#include "sim/cluster.h"

#include "base/process.h"
#include "base/spelling.h"
#include "config/cli/option.h"
#include "config/cli/toml_file.h"
#include "config/layout.h"

namespace isotrain {

namespace {

constexpr Interval kShare{.low = 1e-6, .high = 1};
constexpr Interval kAmount{.low = 0, .high = 1e9};
constexpr Interval kFactor{.low = 1e-3, .high = 1e3};
constexpr Interval kMeasured{.low = 1e-6, .high = 1e15};
constexpr std::string_view kKernelTable = "kernels.";

Path preset_folder() { return shared_data_folder() / "clusters"; }

template <class Target>
Option number(std::string name, Target& value, Interval interval = kAmount) {
  return option(std::move(name), value, real(interval), "");
}

Options keys_of(Cluster& cluster) {
  Cluster::Device& device = cluster.device;
  Cluster::Node& node = cluster.node;
  Cluster::Network& network = cluster.network;
  Cluster::Calibration& calibration = cluster.calibration;
  Options keys{
      option("format_version", cluster.format_version, integer(1, kClusterFormatVersion), ""),
      option("name", cluster.name, words(""), ""),
      option("nodes", cluster.nodes, integer(1, kMostRanks), ""),
      option("device.name", device.name, words(""), ""),
      number("device.fp32_tflops", device.fp32_tflops),
      number("device.tf32_tflops", device.tf32_tflops),
      number("device.bf16_tflops", device.bf16_tflops),
      number("device.fp16_tflops", device.fp16_tflops),
      number("device.flop_efficiency", device.flop_efficiency, kShare),
      number("device.convolution_efficiency", device.convolution_efficiency, kShare),
      number("device.attention_efficiency", device.attention_efficiency, kShare),
      option("device.multiprocessors", device.multiprocessors, integer(0, 1 << 20), ""),
      number("device.fed_tile", device.fed_tile),
      number("device.tile_us", device.tile_us),
      number("device.split_us", device.split_us),
      number("device.overlap", device.overlap, {1, 16}),
      number("device.attention_tile_us", device.attention_tile_us),
      number("device.attention_launch_us", device.attention_launch_us),
      number("device.attention_backward", device.attention_backward, kFactor),
      number("device.l2_mib", device.l2_mib),
      number("device.l2_speedup", device.l2_speedup, kFactor),
      number("device.streaming_efficiency", device.streaming_efficiency, kShare),
      number("device.sustained_share", device.sustained_share, kShare),
      number("device.norm_share", device.norm_share, kShare),
      number("device.headroom", device.headroom, {0, 0.9}),
      number("device.watts", device.watts),
      number("device.memory_gib", device.memory_gib),
      number("device.memory_gb_per_s", device.memory_gb_per_s),
      number("device.memory_efficiency", device.memory_efficiency, kShare),
      number("device.host_gb_per_s", device.host_gb_per_s),
      number("device.launch_us", device.launch_us),
      number("device.jitter", device.jitter, {0, 1}),
      number("device.message_share", device.message_share, {0, 1}),
      number("device.overhead_mib", device.overhead_mib),
      number("device.reduction_buffers", device.reduction_buffers, {0, 100}),
      number("host.memory_gb_per_s", cluster.host.memory_gb_per_s),
      number("host.sample_us", cluster.host.sample_us),
      number("host.slice_us", cluster.host.slice_us),
      option("host.cores", cluster.host.cores, integer(0, 1 << 20), ""),
      number("host.memory_gib", cluster.host.memory_gib),
      number("host.watts", cluster.host.watts),
      option("node.devices", node.devices, integer(1, kMostRanks), ""),
      option("node.shared", node.shared, on_off(), ""),
      option("node.speeds", node.speeds, list_of(real(kFactor)), ""),
      number("node.link_gb_per_s", node.link_gb_per_s),
      number("node.link_efficiency", node.link_efficiency, kShare),
      option("node.link_shares", node.link_shares, list_of(real({1e-6, 10})), ""),
      number("node.link_latency_us", node.link_latency_us),
      number("node.message_us", node.message_us),
      number("node.switch_gb_per_s", node.switch_gb_per_s),
      number("node.simple_us", node.simple_us),
      number("node.ll128_us", node.ll128_us),
      number("node.ll128_share", node.ll128_share, kShare),
      number("node.ll_share", node.ll_share, kShare),
      number("node.all_reduce_gain", node.all_reduce_gain, kFactor),
      number("node.all_to_all_hops", node.all_to_all_hops),
      option("node.devices_per_pcie_switch", node.devices_per_pcie_switch, integer(1, 1024), ""),
      option("network.nics_per_node", network.nics_per_node, integer(1, 1024), ""),
      number("network.gbit_per_nic", network.gbit_per_nic),
      number("network.efficiency", network.efficiency, kShare),
      number("network.latency_us", network.latency_us),
      number("network.step_us", network.step_us),
      number("network.burst_kb", network.burst_kb),
      number("network.core_gb_per_s", network.core_gb_per_s),
      number("network.oversubscription", network.oversubscription, {1, 1e3}),
      option("network.nodes_per_switch", network.nodes_per_switch, integer(1, kMostRanks), ""),
      number("storage.write_gb_per_s", cluster.storage.write_gb_per_s),
      number("storage.read_gb_per_s", cluster.storage.read_gb_per_s),
      number("storage.sample_kb", cluster.storage.sample_kb),
      number("failures.device_mtbf_hours", cluster.failures.device_mtbf_hours, {0, 1e15}),
      number("failures.restart_seconds", cluster.failures.restart_seconds),
      number("cost.per_device_hour", cluster.per_device_hour),
      number("uncertainty.kernels", cluster.uncertainty.kernels, {0, 10}),
      number("uncertainty.links", cluster.uncertainty.links, {0, 10}),
      number("uncertainty.network", cluster.uncertainty.network, {0, 10}),
      option("calibration.ranks", calibration.ranks, integer(0, kMostRanks), ""),
      number("calibration.alone", calibration.alone, kFactor),
      number("calibration.per_doubling", calibration.per_doubling, kFactor),
      option("messages.ranks", calibration.message_ranks, integer(0, kMostRanks), ""),
      option("messages.bytes", calibration.message_bytes, list_of(real(kMeasured)), ""),
  };
  for (size_t kind = 0; kind < kMessageKinds.size(); ++kind) {
    keys.push_back(option(fmt::format("messages.{}_us", kMessageKinds.at(kind)),
                          calibration.message_us.at(kind), list_of(real(kMeasured)), ""));
  }
  return keys;
}

void set(const Options& keys, std::string_view key, std::string_view value,
         std::string_view source) {
  const Option* found = find_option(keys, key);
  if (found == nullptr) {
    const std::string nearest = suggest_option(keys, key);
    refuse("{} is not a key of a cluster{}", source,
           nearest.empty() ? "; the keys are " + list_names(keys) : nearest);
  }
  assign(*found, value, source);
}

Cluster::MeasuredKernel measured_kernel(const TomlSetting& setting) {
  std::vector<double> numbers;
  assign(option("", numbers, list_of(real(kMeasured)), ""), join(setting.values, ","),
         setting.source);
  if (numbers.size() != 2) refuse("{}: expected [microseconds, bytes]", setting.source);
  return {numbers[0], numbers[1]};
}

void require_message_table(const Cluster& cluster) {
  const Cluster::Calibration& table = cluster.calibration;
  const std::vector<double>& bytes = table.message_bytes;
  for (size_t kind = 0; kind < kMessageKinds.size(); ++kind) {
    if (table.message_us.at(kind).empty()) continue;
    if (table.message_us.at(kind).size() != bytes.size() || table.message_ranks < 2 ||
        std::ranges::adjacent_find(bytes, std::greater_equal()) != bytes.end()) {
      refuse(
          "the cluster {}: messages.{}_us needs a time for each of the rising messages.bytes, and "
          "messages.ranks of 2 or more; run iso-calibrate again",
          cluster.name, kMessageKinds.at(kind));
    }
  }
}

}  // namespace

double Cluster::required(double value, const char* key) const {
  if (value > 0) return value;
  refuse(
      "the cluster {0} does not give {1}, which this job and layout need; add it to the file, or "
      "use --set {1}=VALUE",
      name, key);
}

Cluster load_cluster(const std::string& name, const std::vector<std::string>& settings) {
  const Path path = is_file(name) ? Path(name) : preset_folder() / (to_lower(name) + ".toml");
  if (!is_file(path)) {
    refuse("--cluster {} is neither a file nor a preset{}; the presets are {}", name,
           did_you_mean(name, cluster_presets()), join(cluster_presets(), ", "));
  }
  Cluster cluster;
  cluster.name = path.stem().string();
  const Options keys = keys_of(cluster);
  for (const TomlSetting& setting : read_toml(path)) {
    if (setting.key.starts_with(kKernelTable)) {
      cluster.calibration.kernels[setting.key.substr(kKernelTable.size())] =
          measured_kernel(setting);
    } else if (setting.key.starts_with(kEngineKeys)) {
      cluster.calibration.engines[setting.key.substr(kEngineKeys.size())] =
          join(setting.values, ",");
    } else {
      set(keys, setting.key, join(setting.values, ","), setting.source);
    }
  }
  for (const std::string& setting : settings) {
    const std::vector<std::string> parts = split(setting, '=');
    if (parts.size() != 2) refuse("--set '{}': expected KEY=VALUE", setting);
    set(keys, parts[0], parts[1], "--set " + parts[0]);
  }
  require_message_table(cluster);
  return cluster;
}

std::string to_toml(const Cluster& cluster) {
  Cluster given = cluster;
  Cluster usual;
  usual.format_version = 0;
  const Options keys = keys_of(given);
  const Options usual_keys = keys_of(usual);
  std::string text;
  std::string open_table;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (keys[i].json() == usual_keys[i].json()) continue;
    const std::vector<std::string> parts = split(keys[i].name, '.');
    if (parts.size() > 1 && std::exchange(open_table, parts[0]) != parts[0])
      text += fmt::format("\n[{}]\n", parts[0]);
    text += fmt::format("{} = {}\n", parts.back(), keys[i].json());
  }
  if (!cluster.calibration.kernels.empty()) text += "\n[kernels]  # microseconds, bytes\n";
  for (const auto& [name, kernel] : cluster.calibration.kernels) {
    text += fmt::format("{} = [{:.5g}, {:.0f}]\n", json_string(name), kernel.us, kernel.bytes);
  }
  if (!cluster.calibration.engines.empty()) text += "\n[engines]  # for --engines\n";
  for (const auto& [kernel, engine] : cluster.calibration.engines)
    text += fmt::format("{} = {}\n", json_string(kernel), json_string(engine));
  return text;
}

std::vector<std::string> cluster_presets() {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(preset_folder(), ignored)) {
    if (entry.path().extension() == ".toml") names.push_back(entry.path().stem().string());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace isotrain
