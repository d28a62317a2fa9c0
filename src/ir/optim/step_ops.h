#pragma once

#include "ir/op.h"
#include "ir/optim/update_rule.h"
#include "ir/step_control.h"

// The ops around the model: they collect its tiles into sums and apply those. Gradient sums are i64
// in fixed point, or f32 under --sums float. An output marked + is accumulated into.

namespace isotrain {

/// -> zeros.
struct Clear final : Op {
  std::string describe() const override { return "clear"; }
};

/// gradient tile, StepControl -> +sums, +Faults. The tile is divided by the loss scale first.
struct AccumulateGrad final : Op {
  explicit AccumulateGrad(int uses_of_weight) : uses(uses_of_weight) {}
  std::string describe() const override {
    return uses == 1 ? "deposit" : "deposit 1/" + std::to_string(uses);
  }

  static constexpr double limit(const StepControl& control, int uses) {
    return static_cast<double>(control.gradient_limit) / uses;
  }

  int uses;
};

/// terms -> +sums, of the same type.
struct Accumulate final : Op {
  std::string describe() const override { return "accumulate"; }
};

/// a grain's statistic -> +WideSum for each element, weighted by `samples`; +Faults.
struct AccumulateStats final : Op {
  explicit AccumulateStats(int64_t grain_samples) : samples(grain_samples) {}
  std::string describe() const override { return "observe x" + std::to_string(samples); }

  /// Half the range, so that rounding the limit cannot admit what the sum rejects.
  double limit() const { return WideSum::kRange / 2 / static_cast<double>(samples); }

  int64_t samples;
};

/// scores -> +StepTotals (loss, correct, samples).
struct AccumulateMetrics final : Op {
  std::string describe() const override { return "tally"; }
};

/// gradient sums, PageTags -> +StepTotals (squared norm, gradient digest).
struct MeasureGradient final : Op {
  std::string describe() const override { return "measure_gradient"; }
};

/// weights or gradient sums, PageTags -> +LayerSums of every parameter: their first or second.
struct MeasureLayers final : Op {
  explicit MeasureLayers(uint32_t first_or_second) : which(first_or_second) {}
  std::string describe() const override { return "measure_layers " + std::to_string(which); }
  uint32_t which;
};

/// An op that depends on the optimizer's settings.
struct RuleOp : Op {
  explicit RuleOp(const UpdateRule& update_rule) : rule(update_rule) {}

  UpdateRule rule;

 protected:
  std::string describe_as(const char* name) const;
};

/// every parameter's Faults, StepTotals -> +OptimizerClock: see `check_overflow_and_clip`.
struct CheckOverflowAndClip final : RuleOp {
  using RuleOp::RuleOp;
  std::string describe() const override { return describe_as("judge"); }
};

/// gradient sums, StepControl, OptimizerClock, PageTags, weights, optimizer state... -> +LayerSums
/// of every parameter: their second, from the rule's `direction`.
struct MeasureUpdate final : RuleOp {
  using RuleOp::RuleOp;
  std::string describe() const override { return describe_as("measure_update"); }
};

/// gradient sums, StepControl, OptimizerClock, PageTags [, LayerSums] [, each parameter's factor on
/// the learning rate] -> +weights, +optimizer state....
struct Update final : RuleOp {
  using RuleOp::RuleOp;
  std::string describe() const override { return describe_as("update"); }
};

/// WideSums, StepControl, OptimizerClock -> +running statistics.
struct MoveStatistics final : Op {
  std::string describe() const override { return "move_statistics"; }
};

/// values, PageTags -> +digest.
struct Digest final : Op {
  std::string describe() const override { return "digest"; }
};

}  // namespace isotrain
