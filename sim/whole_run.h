#pragma once

#include "sim/simulate.h"

namespace isotrain {

/// What a run does beside its training steps, in the terms of iso-train's flags.
struct RunHabits {
  std::optional<int> eval_every;
  std::optional<int64_t> checkpoint_every;
  bool no_eval = false;
  bool no_checkpoint = false;
};

struct RunLength {
  int64_t steps = 0;
  int64_t epoch_steps = 0;
  int64_t samples = 0;
  double evaluation_seconds = 0;  ///< of one
};

/// Expected values. The four times add up to the run.
struct WholeRun {
  int64_t steps = 0;
  double training_seconds = 0;
  double evaluation_seconds = 0;
  double checkpoint_seconds = 0;
  double failure_seconds = 0;  ///< lost work and restarts
  double failures = 0;
  int devices = 0;
  int64_t checkpoint_bytes = 0;
  double interval_seconds = 0;  ///< of work between checkpoints
  double best_interval_seconds = 0;
  std::optional<double> cost, kilowatt_hours;

  double seconds() const {
    return training_seconds + evaluation_seconds + checkpoint_seconds + failure_seconds;
  }
  double device_hours() const { return devices * seconds() / 3600; }
  double goodput() const { return training_seconds / seconds(); }
};

WholeRun whole_run(const Plan& plan, const Cluster& cluster, const Prediction& step,
                   const RunLength& length, const RunHabits& habits);

}  // namespace isotrain
