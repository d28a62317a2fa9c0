#pragma once

#include "ir/builder.h"
#include "ir/operand_bytes.h"

namespace isotrain {

// A loss writes two fp32 scores for each sample: its loss, and how many classes rank above its
// label, or -1. In training it also writes the gradient of the global batch's loss, times the loss
// scale.

/// logits, StepControl, labels -> scores [, dlogits], for the mean over the batch. Of equal
/// logits, the first ranks highest. The label -1 is ignored.
struct CrossEntropy final : ScratchlessOp {
  explicit CrossEntropy(double label_smoothing = 0) : smoothing(label_smoothing) {}
  std::string describe() const override;
  GpuPasses gpu_passes(const OperandBytes& /*on*/) const override { return {1, 0}; }

  double smoothing;
};

/// The same with an fp32 probability for each class. The first likeliest counts as the label.
struct SoftCrossEntropy final : ScratchlessOp {
  explicit SoftCrossEntropy(double label_smoothing) : smoothing(label_smoothing) {}
  std::string describe() const override;
  GpuPasses gpu_passes(const OperandBytes& /*on*/) const override { return {1, 0}; }

  double smoothing;
};

/// The same with a sigmoid for each class, for the mean over classes too. Targets are smoothed, and
/// then cut at a threshold if there is one. For accuracy, the label is the highest-scoring class
/// among those with the largest target.
struct BinaryCrossEntropy final : ScratchlessOp {
  BinaryCrossEntropy(double label_smoothing, std::optional<double> target_threshold)
      : smoothing(label_smoothing), threshold(target_threshold.value_or(-1)) {}
  std::string describe() const override;
  GpuPasses gpu_passes(const OperandBytes& /*on*/) const override { return {1, 0}; }

  double smoothing;
  double threshold;  ///< negative for none
};

/// outputs, StepControl [, fp32 targets] -> scores [, doutputs]. With targets, the loss is the mean
/// squared error over all elements of the batch. Without, it is the sum of those elements, or its
/// mean over the samples; the third input of a mean is each label's rank.
struct OutputLoss final : ScratchlessOp {
  explicit OutputLoss(bool over_samples = false) : averages(over_samples) {}

  std::string describe() const override { return averages ? "output_loss mean" : "output_loss"; }
  GpuPasses gpu_passes(const OperandBytes& /*on*/) const override { return {1, 0}; }

  bool averages;
};

/// Ends the graph with a loss on its logits, and gives it the input that the loss needs.
void add_loss(Builder& b, const Objective& objective);

}  // namespace isotrain
