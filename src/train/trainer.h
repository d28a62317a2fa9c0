#pragma once

#include "train/feed.h"
#include "train/train_engine.h"
#include "workload/resolved_job.h"

namespace isotrain {

/// An engine on a workload's data, which it reads a step ahead.
class Trainer : public TrainEngine {
 public:
  /// Gives the local ranks their starting weights. The arguments must outlive it.
  Trainer(const ResolvedJob& work, const Plan& plan, const DeviceContext& context,
          int loader_threads = 1);

  /// Takes the next step, as `TrainEngine::learn` does.
  void step(Progress& progress, const Requests& requests = {});

  bool average_is_result() const { return isotrain::average_is_result(work_.job, updates()); }

  /// Goes over the test split, once for each of the weights that the job reports. If `wants_stop`
  /// says so in any process, all break off, log nothing and return false.
  bool evaluate(const std::function<bool()>& wants_stop = {}, bool keep_logits = false);

  /// Gives the root the logits of the whole test split: those that the last evaluation kept, or new
  /// ones.
  std::vector<float> test_logits();

  /// Gives the root's `take` the logits of each batch of these images in turn.
  using LogitSink = std::function<void(const std::vector<float>&)>;
  void classify(const Dataset& images, const LogitSink& take) {
    infer(images, average_is_result(), {}, take);
  }

 private:
  void stage_training(int64_t step);
  /// Returns where the next batch starts.
  int64_t stage_evaluation(const Dataset& images, int64_t first);
  /// Returns nothing if it was stopped.
  std::optional<StepTotals> infer(const Dataset& images, bool averaged,
                                  const std::function<bool()>& wants_stop, const LogitSink& take);

  const ResolvedJob& work_;
  Sampler sampler_;
  int loader_threads_;
  int64_t staged_step_ = -1;
  std::optional<std::vector<float>> kept_logits_;
};

}  // namespace isotrain
