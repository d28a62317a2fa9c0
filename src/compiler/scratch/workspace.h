#pragma once

#include "compiler/device_kind.h"
#include "ir/op.h"
#include "ir/shape.h"

namespace isotrain {

/// A GPU sums a tile's columns in parts, and keeps at most this many partial sums of one quantity,
/// or one for each column if that is more.
inline constexpr int64_t kMostPartialSums = 1 << 18;

/// Room for the partial sums of two quantities over a tile's columns, and for a few coefficients
/// for each column.
constexpr int64_t column_sums_workspace(const Shape& tile) {
  return 8 * (std::min(kMostPartialSums, tile.elements()) + tile.c) + 64 * (tile.c + 256);
}

/// What cuBLASLt and cuDNN may use for themselves in a call that touches `operand_bytes`. NVIDIA
/// recommends 32 MiB for Hopper.
constexpr int64_t library_workspace(int64_t operand_bytes) {
  return std::min<int64_t>(32 << 20, round_up((1 << 20) + 8 * operand_bytes, 256));
}

/// The scratch memory that a backend may use for an op. It depends on shapes alone, so that it is
/// the same in every layout and known to the simulator.
int64_t workspace_bytes(const Op& op, const Signature& tiles, DeviceKind device);

/// That, and after it the fp32 copies of operands that the CPU works on.
int64_t workspace_bytes(const Kernel& kernel, DeviceKind device);

}  // namespace isotrain
