#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/integers.h"
#include "compiler/target.h"
#include "config/engines_file.h"

namespace isotrain {

inline constexpr int kClusterFormatVersion = 1;

/// The prefixes of the units in a cluster file.
inline constexpr double kMicro = 1e-6;
inline constexpr double kGiga = 1e9;

/// A cluster of nodes of one kind. The fields are the keys of a cluster file; see docs/clusters.md.
struct Cluster {
  int format_version = kClusterFormatVersion;
  std::string name;
  std::optional<int> nodes;  ///< unset: as many as a layout needs

  struct Device {
    std::string name;
    double fp32_tflops = 0;
    double tf32_tflops = 0;
    double bf16_tflops = 0;
    double fp16_tflops = 0;
    double flop_efficiency = 1;
    double sustained_share = 1;
    std::optional<double> convolution_efficiency = {};
    std::optional<double> attention_efficiency = {};
    int multiprocessors = 0;
    double fed_tile = 112;
    double tile_us = 0.5;
    double split_us = 3;
    double overlap = 2.5;
    double attention_tile_us = 0;
    double attention_backward = 3;
    std::optional<double> attention_launch_us = {};
    double l2_mib = 0;
    double l2_speedup = 2;
    std::optional<double> streaming_efficiency = {};
    double norm_share = 1;
    double headroom = 0;
    double watts = 0;
    double memory_gib = 0;
    double memory_gb_per_s = 0;
    double memory_efficiency = 1;
    double host_gb_per_s = 0;  ///< 0: the device's memory is the host's
    double launch_us = 0;
    double jitter = 0;
    std::optional<double> message_share = {};
    double overhead_mib = 0;
    double reduction_buffers = 0;
  } device;

  struct Host {
    double memory_gb_per_s = 0;  ///< what one rank's thread reaches
    double sample_us = 0;
    int cores = 0;
    double slice_us = 0;
    double memory_gib = 0;  ///< of a node; 0 if that is no limit
    double watts = 0;
  } host;

  struct Node {
    int devices = 1;
    bool shared = false;
    std::vector<double> speeds = {};
    double link_gb_per_s = 0;
    double link_efficiency = 1;
    std::vector<double> link_shares = {};
    double link_latency_us = 0;
    double message_us = 0;
    double switch_gb_per_s = 0;
    std::optional<double> simple_us = {};  ///< unset: the protocols follow NCCL's tuning model
    double ll128_us = 0;
    double ll128_share = 0.92;
    double ll_share = 0.5;
    double all_reduce_gain = 1;
    double all_to_all_hops = 1;
    int devices_per_pcie_switch = 1;
  } node;

  struct Network {
    int nics_per_node = 1;
    double gbit_per_nic = 0;
    double efficiency = 1;
    double latency_us = 0;
    double step_us = 0;
    double burst_kb = 0;
    double core_gb_per_s = 0;  ///< 0: a CPU rank does nothing else while its message moves
    double oversubscription = 1;
    int nodes_per_switch = 1;
  } network;

  struct Storage {
    double write_gb_per_s = 0;  ///< 0 if that is no limit
    double read_gb_per_s = 0;
    double sample_kb = 0;
  } storage;

  struct Failures {
    double device_mtbf_hours = 0;  ///< 0 if there are none
    double restart_seconds = 0;
  } failures;

  std::optional<double> per_device_hour;

  /// The relative error that each kind of time may have.
  struct Uncertainty {
    double kernels = 0.3;
    double links = 0.3;
    double network = 0.3;
  } uncertainty;

  struct MeasuredKernel {
    double us = 0;
    double bytes = 0;
  };

  /// What iso-calibrate has measured.
  struct Calibration {
    int ranks = 0;            ///< that were busy on a node
    double alone = 1;         ///< a kernel's time on an idle node over its time on a busy one
    double per_doubling = 1;  ///< the factor on it for each doubling of a microbatch's grains
    int message_ranks = 0;    ///< that took part in each message
    std::vector<double> message_bytes = {};
    std::array<std::vector<double>, 5> message_us = {};  ///< in the order of `kMessageKinds`
    std::map<std::string, MeasuredKernel> kernels = {};
    EngineTable engines = {};
  } calibration;

  /// A device with memory of its own is planned as a GPU.
  DeviceKind kind() const { return device.host_gb_per_s > 0 ? DeviceKind::Cuda : DeviceKind::Cpu; }
  Target target() const {
    return {kind(), static_cast<int64_t>(
                        std::max(device.memory_gib * 0x1p30 - device.overhead_mib * 0x1p20, 0.0))};
  }
  double speed_of(int node_number) const {
    return node_number < count_of(node.speeds) ? node.speeds[node_number] : 1;
  }

  /// How many ranks a node has devices for, if each takes `threads` of them.
  int ranks_per_node(int threads) const { return std::max(node.devices / threads, 1); }

  /// Passes on a figure, or refuses a missing one by its key.
  double required(double value, const char* key) const;
};

inline constexpr std::array kMessageKinds{"send", "all_reduce", "reduce_scatter", "all_gather",
                                          "all_to_all"};

/// Reads a preset or a file, then applies settings of the form KEY=VALUE.
Cluster load_cluster(const std::string& name, const std::vector<std::string>& settings = {});

/// The file that `load_cluster` reads, without the keys that have their defaults.
std::string to_toml(const Cluster& cluster);

std::vector<std::string> cluster_presets();

/// The preset that stands in where the user has named no cluster.
inline const char* usual_preset(DeviceKind device) {
  return device == DeviceKind::Cpu ? "cpu" : "dgx-h100";
}

}  // namespace isotrain
