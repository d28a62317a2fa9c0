#include "train/training_loop.h"

#include "base/signals.h"
#include "comm/agreement.h"
#include "train/profile.h"

namespace isotrain {
namespace {

/// The steps of a process that come before the traced one, while caches and pages warm up.
constexpr int64_t kStepsBeforeTrace = 2;

class TrainingLoop {
 public:
  TrainingLoop(const ResolvedJob& work, const RunSettings& settings, Trainer& trainer,
               RunDirectory& directory, Progress& progress)
      : settings_(settings),
        trainer_(trainer),
        directory_(directory),
        progress_(progress),
        log_(trainer.log()),
        steps_(work.steps),
        evaluates_(work.data.eval && !settings.no_eval),
        period_(settings.eval_every ? *settings.eval_every * work.sampler().steps_per_epoch()
                                    : std::max<int64_t>(work.steps, 1)),
        traced_step_(std::min(log_.steps() + kStepsBeforeTrace,
                              std::min(steps_, settings.stop_after.value_or(steps_)) - 1)) {
    const int64_t later =
        log_.steps() < steps_ ? ceil_div(steps_, period_) - log_.steps() / period_ : 0;
    log_.planned_evaluations =
        log_.evaluations() + (evaluation_due() ? 1 : 0) + (evaluates_ ? later : 0);
  }

  const Profile& profile() const { return profile_; }

  RunEnd run() {
    for (bool stepped = false;; stepped = true) {
      if (stepped && trainer_.requested().stop) return RunEnd::Signalled;
      if (evaluation_due()) {
        if (!trainer_.evaluate(StopSignals::received,
                               log_.steps() == steps_ && !settings_.logits_file.empty()))
          return RunEnd::Signalled;
        progress_.evaluated(log_);
      }
      if (log_.steps() == steps_) return RunEnd::Finished;
      if (log_.steps() >= settings_.stop_after.value_or(steps_)) return RunEnd::StoppedAsPlanned;
      if (stepped) save_checkpoint_if_due();
      if (directory_.log_due(log_)) directory_.try_to_save_log(log_, progress_);
      step();
    }
  }

 private:
  void step() {
    const bool traced = !settings_.trace_file.empty() && log_.steps() == traced_step_;
    Executor& executor = trainer_.executor();
    // The first step also warms up.
    const bool profiled = settings_.profile && executor.transport().is_root() &&
                          (log_.steps() > first_step_ || log_.steps() + 1 == steps_);
    executor.set_tracing(traced || profiled);
    trainer_.step(progress_, {StopSignals::received(), directory_.checkpoint_due()});
    executor.set_tracing(false);
    if (profiled) profile_.add(executor, log_.train.step_seconds.back());
    if (!traced) return;
    const std::string trace = executor.trace();
    try {
      together(executor.transport(), [&] {
        if (executor.transport().is_root())
          replace_file(std::filesystem::absolute(settings_.trace_file), trace);
      });
    } catch (const SharedFailure& failure) {
      progress_.warn(fmt::format("the trace was not saved: {}", failure.what()));
    }
  }

  bool evaluation_due() const {
    const int64_t step = log_.steps();
    return evaluates_ && (step == steps_ || (step > 0 && step % period_ == 0)) &&
           (log_.eval.step.empty() || log_.eval.step.back() != step);
  }

  void save_checkpoint_if_due() {
    if (!trainer_.requested().save &&
        log_.steps() % settings_.checkpoint_every.value_or(steps_) != 0)
      return;
    try_to_save_checkpoint();
  }

  /// One that fails is no reason to give up the run.
  void try_to_save_checkpoint() {
    if (const auto failure = directory_.save_checkpoint(trainer_)) progress_.warn(failure->message);
  }

  const RunSettings& settings_;
  Trainer& trainer_;
  RunDirectory& directory_;
  Progress& progress_;
  Log& log_;
  int64_t steps_;
  bool evaluates_;
  int64_t period_;
  int64_t traced_step_;
  int64_t first_step_ = log_.steps();
  Profile profile_;
};

}  // namespace

RunEnd train(const ResolvedJob& work, const RunSettings& settings, Trainer& trainer,
             RunDirectory& directory, Progress& progress) {
  RunEnd end{};
  TrainingLoop loop(work, settings, trainer, directory, progress);
  directory.save_log(trainer.log());
  try {
    end = loop.run();
  } catch (const UnreadSamples& failure) {
    progress.say("stopped");
    const int64_t steps = trainer.log().steps();
    const bool is_kept =
        steps > 0 && directory.keeps_checkpoints() && !directory.save_checkpoint(trainer);
    directory.try_to_save_log(trainer.log(), progress);
    if (!is_kept) throw;
    throw SharedFailure(
        {failure.exit_status(),
         fmt::format(
             "{}. The {} so far {} kept in {}: then run the same command with --resume --repaired",
             failure.what(), counted(steps, "step"), steps == 1 ? "is" : "are", settings.out)});
  } catch (const SharedFailure&) {
    progress.say("stopped");
    directory.try_to_save_log(trainer.log(), progress);  // the steps that led to it
    throw;
  } catch (const std::exception& error) {
    // To free a GPU's memory waits for its work, and that may be waiting for the other ranks.
    Transport& transport = trainer.executor().transport();
    if (transport.local_ranks().size() < transport.ranks())
      transport.abort(report("iso-train", to_failure(error)));
    throw;
  }
  trainer.record_memory();
  if (settings.profile) progress.say(loop.profile().text());
  trainer.log().finished = end == RunEnd::Finished ? 1 : 0;
  return end;
}

}  // namespace isotrain
