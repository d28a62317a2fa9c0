#include "ir/optim/learning_rate.h"

#include <algorithm>

#include "base/numerics/elementary.h"

namespace isotrain {

namespace {

double epoch_of(const Job& job, std::int64_t step) {
  return job.epoch_steps > 0 ? static_cast<double>(step) / static_cast<double>(job.epoch_steps) : 0;
}

double passed(const std::vector<double>& marks, double now) {
  return static_cast<double>(
      std::ranges::count_if(marks, [&](double mark) { return now >= mark; }));
}

}  // namespace

double learning_rate(const Job& job, std::int64_t step) {
  const double rate = job.base_rate();
  const std::int64_t warm_up = job.warmup_steps.value_or(0);
  const bool by_epoch = job.sched_by_epoch.value_or(false) && job.epoch_steps > 0;
  // Without a rate to start from, a warm-up by epochs would spend the first at 0.
  const bool warms_by_step = step < warm_up && !(job.warmup_lr > 0);
  if (warms_by_step) return rate * static_cast<double>(step + 1) / static_cast<double>(warm_up);
  if (by_epoch) step -= step % job.epoch_steps;
  if (const double first = job.warmup_lr.value_or(0); step < warm_up && first > 0)
    return first + (rate - first) * static_cast<double>(step) / static_cast<double>(warm_up);
  const std::int64_t start = by_epoch ? 0 : warm_up;
  const std::int64_t rest = std::max<std::int64_t>(job.steps.value_or(0) - start, 1);
  const double progress =
      std::min(static_cast<double>(step - start) / static_cast<double>(rest), 1.0);
  const auto between = [&](double share) { return job.min_lr + (rate - job.min_lr) * share; };
  const double power = job.sched_power.value_or(1);
  switch (job.sched) {
    case RateSchedule::Cosine:
      return between((1 + portable::at_half_turns(progress).cos) / 2);
    case RateSchedule::Linear:
      return between(1 - progress);
    case RateSchedule::Poly:
      return between(portable::pow(1 - progress, power));
    case RateSchedule::Step:
      return std::max(
          rate * portable::pow(job.sched_factor, passed(job.sched_milestones, progress)),
          job.min_lr);
    case RateSchedule::Thor: {
      const double epoch = epoch_of(job, step);
      const double share = portable::pow(std::max(1 - epoch / job.sched_epochs, 0.0), power);
      return std::max(rate * share / portable::pow(2, passed(job.sched_halve_at, epoch)),
                      job.min_lr);
    }
    default:
      return rate;
  }
}

double damping(const Job& job, std::int64_t step) {
  return job.thor_damping * portable::pow(job.thor_damping_decay, epoch_of(job, step) / 10);
}

}  // namespace isotrain
