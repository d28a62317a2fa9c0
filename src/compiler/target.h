#pragma once

#include <optional>

#include "base/integers.h"
#include "ir/device_kind.h"

namespace isotrain {

/// How a library of PyTorch's lays out a step. Such a plan is simulated, and never run. Its TP
/// ranks are taken to be alike, so only the first is planned, and they all-reduce floats on the
/// compute stream.
struct ForeignRules {
  bool reduces_last = true;  ///< the replicas sum their gradients only after the backward pass
  bool recomputes_whole_blocks = true;  ///< also the last product, which no gradient needs
  bool cuts_evenly = true;              ///< by the number of layers, and not by their cost
};

/// The devices that a plan is for.
struct Target {
  /// `bytes` are what a rank's GPU has free once its runtime has started.
  Target(DeviceKind kind = DeviceKind::Cpu, int64_t bytes = 0) : device(kind), free_bytes(bytes) {}

  DeviceKind device;
  int64_t free_bytes;  ///< 0 if that is no limit
  /// Microbatches stay within this as within --mem-cap, but nothing is refused for it.
  std::optional<int64_t> cap_bytes;
  /// Whether some ranks are on CPUs and others on GPUs. All then take the CPU's microbatches.
  bool mixed = false;
  /// Whether a rank that holds all slices of a value may join them within a kernel.
  bool joins_slices = true;
  std::optional<ForeignRules> foreign;
};

}  // namespace isotrain
