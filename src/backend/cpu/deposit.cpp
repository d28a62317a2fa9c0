#define HWY_TARGET_INCLUDE "backend/cpu/deposit.cpp"
#include <hwy/foreach_target.h>

#include <optional>

#include "backend/cpu/page_lock.h"
#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

float largest_magnitude(const float* values, int64_t count) {
  uint32_t bits = 0;
  for (int64_t i = 0; i < count; ++i) bits = std::max(bits, magnitude_bits(values[i]));
  return std::bit_cast<float>(bits);
}

}  // namespace

void deposit(const Deposit& into, int64_t first, const float* gradients, int64_t count) {
  const float unscale = into.unscale;
  for (uint64_t* sums = into.sums + first; count > 0;) {
    const int64_t length = std::min(
        count, (into.is_shared ? PageLock::bytes_from(sums) : int64_t{PageLock::kPageBytes}) / 8);
    const float largest = largest_magnitude(gradients, length) * unscale;
    // Beyond the limit it leaves nonsense in the sums, which the skipped step never applies.
    if (!(largest < into.limit)) {
      const PageLock lock(into.faults);
      into.faults->check(largest, into.limit);
    }
    std::optional<PageLock> lock;
    if (into.is_shared) lock.emplace(sums);
    if (largest < kSmallGradient) {
      for (int64_t i = 0; i < length; ++i) sums[i] += small_to_fixed(gradients[i] * unscale);
    } else {
      for (int64_t i = 0; i < length; ++i) add_to_sum(sums[i], gradients[i] * unscale);
    }
    sums += length;
    gradients += length;
    count -= length;
  }
}

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
