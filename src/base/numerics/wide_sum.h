#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "base/host_device.h"
#include "base/integers.h"

namespace isotrain {

/// An order-independent sum of up to 2^31 doubles with magnitudes below 2^96. Each term is cut off
/// at 2^-128 and then added exactly. The state is eight int64 and two sums merge by adding those
/// element by element, so an integer all-reduce adds WideSums.
class WideSum {
 public:
  static constexpr int kWords = 8;
  static constexpr double kRange = 0x1p96;

  /// A term that is out of range or not finite makes the sum NaN.
  ISOTRAIN_HOST_DEVICE void add(double term) {
    if (const double magnitude = term < 0 ? -term : term; !(magnitude < kRange)) {
      ++rejected_;
      return;
    }
    uint64_t mantissa = mantissa_of(term);
    int position = position_of(term);
    if (position <= -53) return;
    if (position < 0) {
      mantissa >>= -position;
      position = 0;
    }
    const int64_t sign = term < 0 ? -1 : 1;
    int limb = position / kLimbBits;
    limbs_[limb] += sign * static_cast<int64_t>((mantissa << (position % kLimbBits)) & kLimbMask);
    for (mantissa >>= kLimbBits - position % kLimbBits; mantissa != 0; mantissa >>= kLimbBits) {
      limbs_[++limb] += sign * static_cast<int64_t>(mantissa & kLimbMask);
    }
  }

  /// What `add(term)` adds to one of the words, for threads that each keep some in registers.
  static constexpr int64_t addition_to(int word, double term) {
    if (const double magnitude = term < 0 ? -term : term; !(magnitude < kRange))
      return word == kLimbs ? 1 : 0;
    const int shift = position_of(term) - word * kLimbBits;
    if (shift <= -53 || shift >= kLimbBits) return 0;
    const uint64_t moved = shift < 0 ? mantissa_of(term) >> -shift : mantissa_of(term) << shift;
    return (term < 0 ? -1 : 1) * static_cast<int64_t>(moved & kLimbMask);
  }

  void merge(const WideSum& other) {
    for (int i = 0; i < kLimbs; ++i) limbs_[i] += other.limbs_[i];
    rejected_ += other.rejected_;
  }

  /// The sum, within two units in the last place.
  ISOTRAIN_HOST_DEVICE double value() const {
    if (rejected_ != 0) return std::numeric_limits<double>::quiet_NaN();
    // Carrying into digits in [-2^31, 2^31) keeps a small negative sum from cancelling.
    double sum = 0;
    double unit = 0x1p-128;
    int64_t carry = 0;
    for (const int64_t limb : limbs_) {
      const int64_t total = limb + carry;
      const auto digit = static_cast<std::int32_t>(total);
      carry = (total - digit) >> kLimbBits;
      sum += digit * unit;
      unit *= 0x1p32;
    }
    return sum + static_cast<double>(carry) * unit;
  }

 private:
  static constexpr int kLimbs = kWords - 1;
  static constexpr int kLimbBits = 32;
  static constexpr uint64_t kLimbMask = 0xFFFFFFFF;
  static constexpr int kLowestExponent = -128;

  static constexpr uint64_t mantissa_of(double term) {
    return (std::bit_cast<uint64_t>(term) & ((uint64_t{1} << 52U) - 1)) | (uint64_t{1} << 52U);
  }
  /// The position of the mantissa's lowest bit among the bits of the limbs.
  static constexpr int position_of(double term) {
    return static_cast<int>((std::bit_cast<uint64_t>(term) >> 52U) & 0x7FFU) - 1075 -
           kLowestExponent;
  }

  std::array<int64_t, kLimbs> limbs_{};
  int64_t rejected_ = 0;
};

static_assert(sizeof(WideSum) == WideSum::kWords * sizeof(int64_t));

}  // namespace isotrain
