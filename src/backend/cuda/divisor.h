#pragma once

#include <bit>

#include "base/integers.h"

namespace isotrain::cuda {

/// Divides by a multiplication and a shift (Granlund and Montgomery, 1994), since a GPU has no
/// instruction for it. Both numbers must be from 0 or 1 up to 2^31 - 1.
class Divisor {
 public:
  struct Result {
    int quotient, remainder;
  };

  constexpr Divisor() : Divisor(1) {}
  explicit constexpr Divisor(int64_t value)
      : value_(static_cast<int>(value)),
        shift_(static_cast<uint32_t>(std::bit_width(static_cast<uint64_t>(value - 1)))),
        multiplier_(static_cast<uint32_t>((((uint64_t{1} << shift_) - value) << 32U) / value + 1)) {
  }

  constexpr int value() const { return value_; }

  constexpr Result divide(int number) const {
    const auto bits = static_cast<uint32_t>(number);
    const auto high = static_cast<uint32_t>(uint64_t{bits} * multiplier_ >> 32U);
    const auto quotient = static_cast<int>((high + bits) >> shift_);
    return {quotient, number - quotient * value_};
  }

 private:
  int value_;
  uint32_t shift_, multiplier_;
};

}  // namespace isotrain::cuda
