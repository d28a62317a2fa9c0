#pragma once

#include <cstddef>
#include <span>

#include "base/numerics/dtype.h"

namespace isotrain {

// Conversions on the host between fp32 and the type in which floats are stored, which may be fp32
// itself. They round to nearest even, as a GPU does.

void widen(DType type, const std::byte* stored, std::span<float> values);
void narrow(DType type, std::span<const float> values, std::byte* stored);

/// Replaces each value by the nearest that `type` holds.
void round_to(DType type, std::span<float> values);

/// Copies `values` with the 10 bits of mantissa that a tensor core keeps of them.
void round_to_tf32(std::span<const float> values, float* rounded);

}  // namespace isotrain
