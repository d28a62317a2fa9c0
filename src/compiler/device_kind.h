#pragma once

#include <cstdint>

namespace isotrain {

/// The kinds of device differ in how much scratch memory their kernels want, and in nothing else
/// that a plan knows of.
enum class DeviceKind : uint8_t { Cpu, Cuda };

}  // namespace isotrain
