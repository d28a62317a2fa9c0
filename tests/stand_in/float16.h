#pragma once

#include <cstdint>

#include "base/numerics/dtype.h"

namespace isotrain::stand_in {

// The conversions of base/numerics/rounding.h, for one value at a time.

std::uint16_t to_16_bits(DType type, float value);
float from_16_bits(DType type, std::uint16_t bits);

}  // namespace isotrain::stand_in
