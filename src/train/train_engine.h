#pragma once

#include "base/clock.h"
#include "io/log.h"
#include "ir/optim/loss_scale.h"
#include "ir/optim/sum_range.h"
#include "runtime/executor.h"
#include "train/progress.h"

namespace isotrain {

/// What training has changed beside the tensors.
struct TrainEngineState {
  int64_t steps = 0;
  OptimizerClock clock;
  LossScale loss_scale;
  int64_t skipped_in_a_row = 0;
  SumRange sum_range = {};
};

/// What the caller of a step may decide in place of the job.
struct StepChoices {
  std::optional<double> rate = {};
  std::optional<double> normalizer = {};  ///< as in `StepSettings`
};

/// Takes training steps on whatever is staged, and keeps their log and the loss scale. It knows
/// nothing of data sets. `learn` and `record_memory` are collective, and every process ends up
/// with the same results.
class TrainEngine {
 public:
  /// Allocates the local ranks. `job` has its steps settled, and `job_json` is for the log. The
  /// plan and the context must outlive it.
  TrainEngine(Job job, const std::string& job_json, const Plan& plan, const DeviceContext& context);

  const Log& log() const { return log_; }
  Log& log() { return log_; }
  Executor& executor() { return executor_; }

  /// Collective, before the first step: adds the engines of all ranks to the log's environment, and
  /// warns of fallbacks. Throws a SharedFailure if two ranks have chosen differently for a kernel.
  void agree_on_engines(Progress& progress);

  TrainEngineState state() const;
  /// Goes on from another run's state. The log keeps only its own steps.
  void restore(const TrainEngineState& state);

  int64_t steps() const { return steps_; }
  /// The steps that were not skipped.
  int64_t updates() const { return updates_; }

  /// Runs the staged step; `stage_next` is as in `Executor::run`. It is repeated while a gradient
  /// is too large for the sums. In fp16, one that is not finite skips it, with a warning. Otherwise
  /// that, or too many skipped steps in a row, throw a SharedFailure.
  void learn(Progress& progress, const Stopwatch& since_start, const Requests& requests = {},
             const std::function<void()>& stage_next = {}, const StepChoices& choices = {});

  /// What any process asked for in the last step.
  const Requests& requested() const { return requested_; }

  void record_memory();

 private:
  void report_faults(const std::vector<Faults>& faults, bool scale_fell, Progress& progress);

  Job job_;
  const Plan& plan_;
  const DeviceContext& context_;
  Executor executor_;
  LossScale loss_scale_;
  SumRange sum_range_;
  Log log_;
  int64_t steps_ = 0;
  int64_t updates_ = 0;
  int64_t skipped_in_a_row_ = 0;
  Requests requested_;
};

}  // namespace isotrain
