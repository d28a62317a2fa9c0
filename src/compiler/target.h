#pragma once

#include <optional>

#include "base/integers.h"
#include "ir/device_kind.h"

namespace isotrain {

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
};

}  // namespace isotrain
