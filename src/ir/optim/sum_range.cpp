#include "ir/optim/sum_range.h"

#include <algorithm>
#include <cmath>

#include "base/integers.h"

namespace isotrain {

namespace {

constexpr int64_t kBitsAtATime = 8;
constexpr int64_t kCalmSteps = 100;
/// A tile may be larger than the sum, and its bound falls with the number of grains.
constexpr int kBitsOfUsualNorm = 7;
/// With so many bits unused, the sums would soon be coarser than fp32.
constexpr int64_t kMostSpareBits = 24;

}  // namespace

bool SumRange::widen(double loss_scale) {
  const int64_t most = kMostExponent - std::ilogb(loss_scale);
  if (exponent >= most) return false;
  *this = {std::min(exponent + kBitsAtATime, most), 0};
  return true;
}

void SumRange::after_step(double gradient_norm) {
  const int bits = std::ilogb(std::max(gradient_norm, 1.0)) + 1;
  const int64_t enough = round_up(std::max(bits - kBitsOfUsualNorm, 0), kBitsAtATime);
  calm_steps = enough < exponent ? calm_steps + 1 : 0;
  if (calm_steps >= kCalmSteps || exponent - enough >= kMostSpareBits) *this = {enough, 0};
}

}  // namespace isotrain
