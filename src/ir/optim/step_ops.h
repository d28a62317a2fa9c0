#pragma once

#include "ir/op.h"
#include "ir/operand_bytes.h"
#include "ir/optim/update_rule.h"
#include "ir/parameter.h"
#include "ir/step_control.h"

// The ops around the model: they collect its tiles into sums and apply those. Gradient sums are i64
// in fixed point, or f32 under --sums float. An output marked + is accumulated into.

namespace isotrain {

/// The most tensors that one kernel adds to their sums.
inline constexpr int kMostAccumulated = 48;

/// -> zeros.
struct Clear final : ScratchlessOp {
  std::string describe() const override { return "clear"; }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }
};

/// gradient tiles..., StepControl -> +sums of each..., +Faults of a run of parameters. A tile is
/// divided by the loss scale and the sums' scale first.
struct AccumulateGrad final : ScratchlessOp {
  struct Term {
    int uses;           ///< of its weight
    int parameter = 0;  ///< within the run
  };

  explicit AccumulateGrad(int uses_of_weight) : terms{{uses_of_weight}} {}
  explicit AccumulateGrad(std::vector<Term> each) : terms(std::move(each)) {}
  std::string describe() const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override {
    return {1, on.all_in(count_of(terms)), 2 * on.all_out(count_of(terms))};
  }

  static constexpr double limit(const StepControl& control, int uses) {
    return static_cast<double>(control.gradient_limit) / uses;
  }

  std::vector<Term> terms;
};

/// terms -> +sums, of the same type.
struct Accumulate final : ScratchlessOp {
  std::string describe() const override { return "accumulate"; }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return {1, 3 * on.in(0)}; }
};

/// a grain's statistics... -> +WideSum for each element of each, weighted by `samples`...; +Faults
/// of a run of parameters.
struct AccumulateStats final : ScratchlessOp {
  explicit AccumulateStats(int64_t grain_samples, std::vector<int> within_run = {0})
      : samples(grain_samples), parameters(std::move(within_run)) {}
  std::string describe() const override;
  GpuPasses gpu_passes(const OperandBytes& /*on*/) const override { return {1, 0}; }

  /// Half the range, so that rounding the limit cannot admit what the sum rejects.
  double limit() const { return WideSum::kRange / 2 / static_cast<double>(samples); }

  int64_t samples;
  std::vector<int> parameters;
};

/// scores -> +StepTotals (loss, correct, samples).
struct AccumulateMetrics final : ScratchlessOp {
  std::string describe() const override { return "tally"; }
  GpuPasses gpu_passes(const OperandBytes& /*on*/) const override { return {1, 0}; }
};

/// gradient sums, PageTags -> +StepTotals (squared norm, gradient digest).
struct MeasureGradient final : ScratchlessOp {
  std::string describe() const override { return "measure_gradient"; }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return {1, on.in(0)}; }
};

/// weights or gradient sums, PageTags -> +LayerSums of every parameter: their first or second.
struct MeasureLayers final : ScratchlessOp {
  explicit MeasureLayers(uint32_t first_or_second) : which(first_or_second) {}
  std::string describe() const override { return "measure_layers " + std::to_string(which); }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return {1, on.in(0)}; }
  uint32_t which;
};

/// An op that depends on the optimizer's settings.
struct RuleOp : ScratchlessOp {
  explicit RuleOp(const UpdateRule& update_rule) : rule(update_rule) {}

  UpdateRule rule;

 protected:
  std::string describe_as(const char* name) const;
};

/// every parameter's Faults, StepTotals -> +OptimizerClock: see `check_overflow_and_clip`.
struct CheckOverflowAndClip final : RuleOp {
  using RuleOp::RuleOp;
  std::string describe() const override { return describe_as("judge"); }
  GpuPasses gpu_passes(const OperandBytes& /*on*/) const override { return {1, 0}; }
};

/// gradient sums, StepControl, OptimizerClock, PageTags, weights, optimizer state... -> +LayerSums
/// of every parameter: their second, from the rule's `direction`.
struct MeasureUpdate final : RuleOp {
  using RuleOp::RuleOp;
  std::string describe() const override { return describe_as("measure_update"); }
  GpuPasses gpu_passes(const OperandBytes& on) const override {
    return {1, on.in(0) + (on.inputs() - 4) * on.in(4)};
  }
};

/// gradient sums, StepControl, OptimizerClock, PageTags [, LayerSums] [, each parameter's factor on
/// the learning rate] -> +weights, +optimizer state.... A GPU's may go on: +digest of the weights,
/// as `Digest` has it [, the weights in 16 bits].
struct Update final : RuleOp {
  using RuleOp::RuleOp;
  std::string describe() const override { return describe_as("update"); }
  GpuPasses gpu_passes(const OperandBytes& on) const override;
};

/// WideSums, StepControl, OptimizerClock -> +running statistics.
struct MoveStatistics final : ScratchlessOp {
  explicit MoveStatistics(double gain = kBatchNormMomentum) : momentum(gain) {}
  std::string describe() const override;
  GpuPasses gpu_passes(const OperandBytes& /*on*/) const override { return {1, 0}; }

  double momentum;
};

/// values, OptimizerClock -> +their moving average. As in timm, it starts at the first update.
struct MoveAverage final : ScratchlessOp {
  explicit MoveAverage(double kept) : decay(kept) {}
  std::string describe() const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override { return {1, 3 * on.in(0)}; }

  static constexpr float moved(float average, float value, float gain,
                               const OptimizerClock& clock) {
    if (clock.skip != 0) return average;
    return clock.updates == 1 ? value : average + gain * (value - average);
  }
  float gain() const { return static_cast<float>(1 - decay); }

  double decay;
};

/// -> +two arrays of fp32, each with the other's values.
struct Swap final : ScratchlessOp {
  std::string describe() const override { return "swap"; }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return {1, 4 * on.out(0)}; }
};

/// values, PageTags -> +digest.
struct Digest final : ScratchlessOp {
  std::string describe() const override { return "digest"; }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return {1, on.in(0)}; }
};

}  // namespace isotrain
