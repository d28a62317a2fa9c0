#include "ir/optim/loss_scale.h"

#include <algorithm>

namespace isotrain {

namespace {

constexpr int kGrowthInterval = 2000;

}  // namespace

LossScale LossScale::of(const Job& job) {
  if (job.scales_dynamically())
    return {job.initial_loss_scale.value_or(kUsualInitialLossScale), true};
  return {job.loss_scale.value_or(1), false};
}

bool LossScale::after_step(bool overflowed) {
  if (!dynamic) return false;
  const double before = value;
  clean_steps = overflowed ? 0 : (clean_steps + 1) % kGrowthInterval;
  if (clean_steps == 0)
    value = std::clamp(overflowed ? value / 2 : value * 2, 1.0, kLargestLossScale);
  return value < before;
}

}  // namespace isotrain
