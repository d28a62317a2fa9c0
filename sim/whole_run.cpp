#include "sim/whole_run.h"

#include <cmath>

namespace isotrain {

namespace {

constexpr double kHour = 3600;
/// A run that would need more than e^40 attempts for an interval has no end worth telling apart.
constexpr double kLargestExponent = 40;

double transfer_seconds(int64_t bytes, double gb_per_s) {
  return gb_per_s > 0 ? static_cast<double>(bytes) / (gb_per_s * 1e9) : 0;
}

/// The work between checkpoints that loses least, where the derivative of Daly's time is zero.
double best_interval(double save_seconds, double mtbf_seconds) {
  double low = 0;
  double high = 1;
  for (int i = 0; i < 60; ++i) {
    const double share = (low + high) / 2;
    (share + save_seconds / mtbf_seconds + std::log1p(-share) > 0 ? low : high) = share;
  }
  return low * mtbf_seconds;
}

}  // namespace

/// Failures come at random, also during a checkpoint or a restart: J. T. Daly, "A higher order
/// estimate of the optimum checkpoint interval for restart dumps", 2006.
WholeRun whole_run(const Plan& plan, const Cluster& cluster, const Prediction& step,
                   const RunLength& length, const RunHabits& habits) {
  WholeRun run;
  run.steps = length.steps;
  run.devices = step.devices;
  run.training_seconds = static_cast<double>(length.samples) / step.images_per_second;
  const int64_t evaluations =
      habits.eval_every ? ceil_div(length.steps, *habits.eval_every * length.epoch_steps) : 1;
  run.evaluation_seconds = static_cast<double>(evaluations) * length.evaluation_seconds;
  const double work = run.training_seconds + run.evaluation_seconds;

  const bool saves = !habits.no_checkpoint && plan.programs[0].batch.training;
  if (saves) {
    const ParamStore& store = plan.states[0].weights;
    run.checkpoint_bytes = 4 * (plan.network->weights() + (count_of(store.optimizer_state) +
                                                           (store.average.exists() ? 1 : 0)) *
                                                              plan.network->trained_weights());
  }
  const double save_seconds =
      transfer_seconds(run.checkpoint_bytes, cluster.storage.write_gb_per_s);
  const double shortest = std::min(work / static_cast<double>(length.steps), work);
  const double wanted = habits.checkpoint_every
                            ? static_cast<double>(*habits.checkpoint_every) * shortest
                            : kUsualCheckpointSeconds;
  run.interval_seconds = saves ? std::clamp(wanted, shortest, work) : work;
  const double intervals = std::ceil(work / run.interval_seconds - 1e-9);
  run.checkpoint_seconds = intervals * save_seconds;
  run.best_interval_seconds = work;

  if (cluster.failures.device_mtbf_hours > 0) {
    const double mtbf = cluster.failures.device_mtbf_hours * kHour / run.devices;
    const double restart = cluster.failures.restart_seconds +
                           transfer_seconds(run.checkpoint_bytes, cluster.storage.read_gb_per_s);
    const double attempt = work / intervals + save_seconds;
    const double expected = mtbf * std::exp(std::min(restart / mtbf, kLargestExponent)) *
                            std::expm1(std::min(attempt / mtbf, kLargestExponent));
    run.failure_seconds = intervals * std::max(expected - attempt, 0.0);
    run.failures = run.seconds() / mtbf;
    if (saves)
      run.best_interval_seconds = std::clamp(best_interval(save_seconds, mtbf), shortest, work);
  }
  if (cluster.per_device_hour) run.cost = *cluster.per_device_hour * run.device_hours();
  if (cluster.device.watts > 0) {
    run.kilowatt_hours = (run.devices * cluster.device.watts + step.nodes * cluster.host.watts) *
                         run.seconds() / kHour / 1e3;
  }
  return run;
}

}  // namespace isotrain
