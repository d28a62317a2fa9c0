#pragma once

#include <bit>
#include <limits>

#include "base/numerics/wide_sum.h"
#include "ir/step_control.h"

// The small records that a step keeps in device memory.

namespace isotrain {

/// Sums over all ranks, which one all-reduce adds as int64. The small counts never carry.
struct StepTotals {
  WideSum loss;
  WideSum squared_norm;  ///< of the gradient's sums
  int64_t correct = 0;
  int64_t correct_top5 = 0;
  int64_t samples = 0;
  uint64_t input_digest = 0;
  uint64_t gradient_digest = 0;
  // The processes that want all to stop, or to save a checkpoint, after this step.
  int32_t stop_requests = 0;
  int32_t save_requests = 0;
  int32_t failed_loads = 0;  ///< the processes that could not read all of their samples
  int32_t sum_exponent = 0;  ///< of the `SumRange`; only the root gives it

  constexpr double sum_scale() const {
    return std::bit_cast<double>(static_cast<uint64_t>(1023 + sum_exponent) << 52U);
  }
};

/// Two sums over all ranks for each parameter: in a norm phase the squared norms of the weight and
/// of its gradient or update, and in a refresh the traces of its two factors.
struct LayerSums {
  WideSum first, second;

  constexpr WideSum& pick(uint32_t which) { return which == 0 ? first : second; }
};

/// Not zero if a tile of one parameter could not be summed. After any fault, on any rank,
/// the step changes nothing.
struct Faults {
  int64_t too_large = 0;
  int64_t not_finite = 0;

  constexpr bool any() const { return too_large != 0 || not_finite != 0; }

  /// Notes a value that is not finite, or whose magnitude reaches `limit`.
  constexpr void check(float value, double limit) {
    const float magnitude = value < 0 ? -value : value;
    if (!(magnitude <= std::numeric_limits<float>::max())) {
      not_finite = 1;
    } else if (magnitude >= limit) {
      too_large = 1;
    }
  }
};

/// The optimizer's counters, which a skipped step leaves alone.
struct OptimizerClock {
  int64_t skip = 0;  ///< the verdict on the current step
  int64_t updates = 0;
  double beta1_power = 1;
  double beta2_power = 1;
  double clip_factor = 1;  ///< for the current step, times its sums' scale
};

}  // namespace isotrain
