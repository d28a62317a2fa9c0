#pragma once

#include <bit>
#include <cmath>

#include "base/integers.h"

// Gradients are summed as int64 multiples of 2^-44. Integer addition is associative, so the sum
// does not depend on who adds what in which order.

namespace isotrain {

/// No sum of gradients may reach this magnitude.
inline constexpr double kFixedPointRange = 0x1p19;

/// llrint(value x 2^44) for |value| < 2^19, as two's complement bits, in operations that AVX2 has.
///
/// Adding 1.5 x 2^52 to a double leaves its nearest integer in the low bits, but only below 2^51.
/// So the high and the low 32 bits are rounded separately; the remainder between them is exact.
constexpr uint64_t to_fixed(float value) {
  constexpr double kShifter = 0x1.8p52;
  const double scaled = static_cast<double>(value) * 0x1p12;
  const double high = scaled + kShifter;
  const double low = (scaled - (high - kShifter)) * 0x1p32 + kShifter;
  return (std::bit_cast<uint64_t>(high) << 32U) + std::bit_cast<uint64_t>(low) -
         std::bit_cast<uint64_t>(kShifter);
}

/// Rounds once; going through a double would round twice.
constexpr float from_fixed(int64_t sum) { return static_cast<float>(sum) * 0x1p-44F; }

/// The same two in fewer operations, for magnitudes below `kSmallGradient`. A double between 256
/// and 512 counts multiples of 2^-44 in its low bits.
inline constexpr float kSmallGradient = 128;

constexpr uint64_t small_to_fixed(float value) {
  return std::bit_cast<uint64_t>(value + 384.0) - std::bit_cast<uint64_t>(384.0);
}

/// Not zero for a sum that is too large for `small_from_fixed`.
constexpr uint64_t beyond_small(uint64_t sum) { return (sum + (uint64_t{1} << 51U)) >> 52U; }

constexpr float small_from_fixed(uint64_t sum) {
  return static_cast<float>(std::bit_cast<double>(sum + std::bit_cast<uint64_t>(384.0)) - 384.0);
}

/// The magnitude below which `terms` values cannot overflow their sum.
inline float gradient_limit(int64_t terms) {
  const double exact = kFixedPointRange / static_cast<double>(terms);
  const auto limit = static_cast<float>(exact);
  return limit > exact ? std::nextafter(limit, 0.0F) : limit;
}

}  // namespace isotrain
