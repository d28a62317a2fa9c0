#pragma once

#include <cstdint>

namespace isotrain {

/// A CPU's kernel takes a tile, and a GPU's takes all tiles of a microbatch.
enum class DeviceKind : uint8_t { Cpu, Cuda };

}  // namespace isotrain
