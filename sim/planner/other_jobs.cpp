#include "sim/planner/other_jobs.h"

#include <set>

#include "base/errors.h"

namespace isotrain {

std::vector<OtherJob> faster_jobs(
    const Problem& problem, const Trial& best,
    const std::function<std::shared_ptr<const Network>(const Job&)>& network_of) {
  constexpr double kWorthSaying = 1.02;
  Problem other = problem;
  other.cluster.calibration.kernels.clear();
  const auto seconds_of = [&](Layout& layout) {
    const Trial trial = first_fit(other, layout);
    layout = trial.layout;
    return trial.fits() ? trial.prediction.step_seconds : 0;
  };
  Layout same = best.layout;
  const double seconds = seconds_of(same);

  const int grain = problem.batch.grains[0];
  const int max_tp = problem.job.max_tp;
  const int tp = best.layout.tp;
  std::vector<OtherJob> jobs;
  for (const auto& [new_grain, new_max_tp] : std::set<std::pair<int, int>>{{grain / 2, max_tp},
                                                                           {2 * grain, max_tp},
                                                                           {4 * grain, max_tp},
                                                                           {grain, tp},
                                                                           {2 * grain, tp},
                                                                           {4 * grain, tp},
                                                                           {grain, 2 * tp}}) {
    Layout layout = best.layout;
    layout.microbatches = problem.given.microbatches;
    if (new_max_tp > max_tp) {
      if (layout.dp.value_or(1) % 2 != 0 || new_max_tp > kLargestMaxTp) continue;
      layout.dp = layout.dp.value_or(1) / 2;
      layout.tp = new_max_tp;
    }
    if (new_grain < 1 || new_grain >= 2 * problem.batch.samples()) continue;
    other.job.grain = new_grain;
    other.job.max_tp = new_max_tp;
    other.batch = Batch::for_training(problem.batch.samples(), new_grain);
    try {
      other.network = network_of(other.job);
    } catch (const InputError&) {
      continue;
    }
    const double own = seconds_of(layout);
    if (own > 0 && seconds > kWorthSaying * own)
      jobs.push_back({new_grain, new_max_tp, layout, seconds / own});
  }
  std::ranges::sort(jobs, std::greater(), &OtherJob::speedup);
  return jobs;
}

}  // namespace isotrain
