#pragma once

#include <deque>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "comm/agreement.h"
#include "ir/optim/step_state.h"
#include "ir/step_control.h"
#include "runtime/rank.h"

namespace isotrain {

/// Writes one input of the sample at a position of the global batch. It is asked only for those
/// that a local rank needs, by several threads at once.
using InputWriter = std::function<void(int position, std::span<std::byte> memory)>;

/// Supplies a batch: a writer for each of the graph's inputs, by name.
using Feed = std::map<std::string, InputWriter>;

/// What one process wants of all, after a step.
struct Requests {
  bool stop = false;
  bool save = false;
};

/// What the caller decides about a step.
struct StepSettings {
  double rate = 0;
  double loss_scale = 1;
  int64_t step = 0;
  int64_t seed = 0;
  double damping = 0;
  bool refresh = false;  ///< of THOR's inverses
  Requests requests = {};
  int sum_exponent = 0;   ///< of the `SumRange`
  bool averaged = false;  ///< an evaluation takes the weights' average, which the job must keep
  std::optional<double> normalizer =
      {};  ///< what divides the sum of the losses, if not the samples
};

/// What every rank knows after a step.
struct StepResult {
  StepTotals totals;
  std::vector<Faults> faults;  ///< for each parameter; with any, the step changed nothing
  uint64_t digest = 0;         ///< of the parameters after a training step
};

class UnreadSamples : public SharedFailure {
 public:
  explicit UnreadSamples(const SharedFailure& cause) : SharedFailure(cause) {}
};

/// Runs a plan on the ranks that this process hosts. Calls that say so are collective: every
/// process must make them, in the same order.
class Executor {
 public:
  /// Both must outlive the executor.
  Executor(const Plan& plan, const DeviceContext& context);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  const Plan& plan() const { return plan_; }
  Transport& transport() const { return context_.transport(); }
  const std::deque<Rank>& ranks() const { return ranks_; }
  std::deque<Rank>& ranks() { return ranks_; }

  /// Starts threads that read the next step's samples into pinned memory which no running step
  /// uses. If any throws, that step changes nothing, and `run` throws an UnreadSamples everywhere.
  void stage(const Batch& batch, const Feed& feed, int threads = 1);

  /// Collective: runs the step that was staged last. `stage_next` is called as soon as the next may
  /// be staged.
  StepResult run(const StepSettings& settings = {}, const std::function<void()>& stage_next = {});

  /// Collective: runs the last step again on the same samples, after it has changed nothing.
  StepResult repeat(const StepSettings& settings);

  /// The factor by which the sums of the last step are less than its gradient.
  float sum_scale() const { return sum_scale_; }

  /// Whether steps note when each instruction runs. A GPU then runs training steps from graphs
  /// that hold the events, which the first call records.
  void set_tracing(bool on);

  /// How long the last step waited for its samples.
  double input_wait_seconds() const { return input_wait_seconds_; }

  /// Collective: the trace of the step just run, on the root.
  std::string trace() const;

  /// Collective: the logits of the evaluation step just run, on the root, and nothing elsewhere.
  std::vector<float> logits();

 private:
  struct Staged {
    const Program* program = nullptr;
    int side = 0;
    /// It returns the input digest, and is waited for when it is dropped.
    std::future<uint64_t> loader;
    uint64_t input_digest = 0;
    std::exception_ptr failure = {};
  };

  std::string name_of_step(const StepSettings& settings) const;

  const Plan& plan_;
  const DeviceContext& context_;
  CompiledKernels kernels_;
  std::deque<Rank> ranks_;
  Staged next_, last_;
  bool tracing_ = false;
  float sum_scale_ = 1;
  double input_wait_seconds_ = 0;
};

}  // namespace isotrain
