#pragma once

#include <bit>
#include <cmath>
#include <numbers>

#include "base/host_device.h"
#include "base/numerics/elementary.h"

namespace isotrain {

// The formulas of lanewise.inc, for single floats on the host and on a GPU.

ISOTRAIN_HOST_DEVICE inline float fused(float a, float b, float c) { return std::fma(a, b, c); }

constexpr float if_below(float x, float bound, float then, float otherwise) {
  return x < bound ? then : otherwise;
}

constexpr float if_above(float x, float bound, float then, float otherwise) {
  return x > bound ? then : otherwise;
}

ISOTRAIN_HOST_DEVICE inline float magnitude(float x) { return std::fabs(x); }

/// 1 / x, rounded exactly, for x from 1 to 2^64. For a larger x it is from 0 to 2^-64.
ISOTRAIN_INLINE float reciprocal(float x) {
#ifdef __CUDA_ARCH__
  // The instructions that ptxas gives an exactly rounded reciprocal in this range, without its
  // branch to the code for other ranges.
  const float bounded = std::fmin(x, 0x1p64F);
  float estimate;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(bounded));
  return fused(estimate, -fused(bounded, estimate, -1.0F), estimate);
#else
  return 1 / x;
#endif
}

constexpr float low_bits_as_exponent(float x) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(x) << 23U);
}

#include "base/numerics/lanewise.inc"

constexpr float logarithm(float x) { return static_cast<float>(portable::log(x)); }

}  // namespace isotrain
