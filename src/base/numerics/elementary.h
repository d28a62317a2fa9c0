#pragma once

#include <bit>
#include <limits>
#include <numbers>

#include "base/integers.h"

// Elementary functions that give the same bits everywhere, which those of a C library do not. They
// are made of additions, multiplications and divisions, and err by a few units in the last place.

namespace isotrain::portable {

namespace detail {

/// ln 2 as fdlibm splits it. The first part's product with any exponent is exact.
inline constexpr double kLn2High = 0x1.62e42fee00000p-1;
inline constexpr double kLn2Low = 0x1.a39ef35793c76p-33;

/// Rounds to the nearest integer, for magnitudes below 2^51.
constexpr double nearest_integer(double x) { return (x + 0x1.8p52) - 0x1.8p52; }

constexpr double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52U);
}

constexpr double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

/// 1 / kFirst! + x / (kFirst + kStep)! + x^2 / (kFirst + 2 kStep)! + ..., up to kLast.
template <int kFirst, int kStep, int kLast>
constexpr double taylor_series(double x) {
  constexpr double kCoefficient = 1 / factorial(kFirst);
  if constexpr (kFirst >= kLast) {
    return kCoefficient;
  } else {
    return kCoefficient + x * taylor_series<kFirst + kStep, kStep, kLast>(x);
  }
}

/// 1 / kFirst + x / (kFirst + 2) + ... + x^n / 21.
template <int kFirst>
constexpr double odd_series(double x) {
  if constexpr (kFirst == 21) {
    return 1.0 / kFirst;
  } else {
    return 1.0 / kFirst + x * odd_series<kFirst + 2>(x);
  }
}

}  // namespace detail

constexpr double exp(double x) {
  if (!(x < 710)) return x * std::numeric_limits<double>::infinity();  // which keeps a NaN
  if (x < -746) return 0;
  const double doublings = detail::nearest_integer(x * std::numbers::log2e);
  const double rest = (x - doublings * detail::kLn2High) - doublings * detail::kLn2Low;
  const auto exponent = static_cast<int>(doublings);
  return detail::taylor_series<0, 1, 13>(rest) * detail::power_of_two(exponent / 2) *
         detail::power_of_two(exponent - exponent / 2);
}

constexpr double log(double x) {
  using Limits = std::numeric_limits<double>;
  if (x == 0) return -Limits::infinity();
  if (x < 0) return Limits::quiet_NaN();
  if (!(x <= Limits::max())) return x;
  const int lifted = x < Limits::min() ? 64 : 0;
  const auto bits = std::bit_cast<int64_t>(x * detail::power_of_two(lifted));
  // x = 2^exponent m, with m from 1 / sqrt 2 to sqrt 2; and log m = 2 artanh((m - 1) / (m + 1)).
  const int64_t exponent = (bits - std::bit_cast<int64_t>(std::numbers::sqrt2 / 2)) >> 52;
  const auto m = std::bit_cast<double>(bits - exponent * (int64_t{1} << 52));
  const double ratio = (m - 1) / (m + 1);
  const auto doublings = static_cast<double>(static_cast<int>(exponent) - lifted);
  return doublings * detail::kLn2High +
         (2 * ratio * detail::odd_series<1>(ratio * ratio) + doublings * detail::kLn2Low);
}

/// For a base that is not negative. The error grows with the logarithm of the result.
constexpr double pow(double base, double exponent) {
  if (exponent < 0 || exponent > 1024 || exponent != detail::nearest_integer(exponent))
    return base == 1 ? 1 : exp(exponent * log(base));
  double result = 1;  // so that the first power, and any power of two, is exact
  for (auto bits = static_cast<unsigned>(exponent); bits != 0; bits /= 2, base *= base) {
    if (bits % 2 == 1) result *= base;
  }
  return result;
}

struct UnitVector {
  double cos, sin;
};

/// At an angle of pi x, for magnitudes below 2^50.
constexpr UnitVector at_half_turns(double x) {
  const double quarters = detail::nearest_integer(2 * x);
  const double angle = (x - quarters / 2) * std::numbers::pi;
  const double cos = detail::taylor_series<0, 2, 16>(-angle * angle);
  const double sin = angle * detail::taylor_series<1, 2, 17>(-angle * angle);
  const auto quarter = std::bit_cast<uint64_t>(quarters + 0x1.8p52);
  const double odd = (quarter & 1U) != 0 ? 1 : 0;
  const double sign = (quarter & 2U) != 0 ? -1 : 1;
  return {sign * ((1 - odd) * cos - odd * sin), sign * ((1 - odd) * sin + odd * cos)};
}

}  // namespace isotrain::portable
