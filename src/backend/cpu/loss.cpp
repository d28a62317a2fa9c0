#include "ir/ops/loss.h"

#include "backend/common/formulas.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"
#include "ir/step_control.h"

namespace isotrain::cpu {
namespace {

void cross_entropy(const CrossEntropy& op, const Call& call) {
  const auto smoothing = static_cast<float>(op.smoothing);
  const auto classes = static_cast<int>(call.tiles.inputs[0].c);
  const Shape& shape = call.tiles.inputs[0];
  const StepControl& control = *call.in<StepControl>(1);
  const float weight = control.sample_weight * control.loss_scale;
  float* scores = call.out(0);
  for (int64_t sample = 0; sample < shape.n; ++sample) {
    const auto logits = row(call.in(0), sample, shape.c);
    const int label = call.in<std::int32_t>(2)[sample];
    const float* best = std::max_element(logits.data(), logits.data() + shape.c);
    const float sum = softmax_weight(logits, *best).sum();
    scores[2 * sample] =
        smoothed_loss(std::log(sum), logits[label] - *best, (logits - *best).mean(), smoothing);
    int rank = 0;
    for (int c = 0; c < classes; ++c) rank += outranks(logits[c], c, logits[label], label) ? 1 : 0;
    scores[2 * sample + 1] = static_cast<float>(rank);
    if (call.outputs() == 1) continue;
    auto dlogits = row(call.out(1), sample, shape.c);
    dlogits = softmax_weight(logits, *best) / sum;
    for (int c = 0; c < classes; ++c)
      dlogits[c] = (dlogits[c] - smoothed_target(c == label ? 1 : 0, smoothing, classes)) * weight;
  }
}

void soft_cross_entropy(const SoftCrossEntropy& op, const Call& call) {
  const auto smoothing = static_cast<float>(op.smoothing);
  const auto classes = static_cast<int>(call.tiles.inputs[0].c);
  const StepControl& control = *call.in<StepControl>(1);
  for (int64_t sample = 0; sample < call.tiles.inputs[0].n; ++sample) {
    const auto logits = row(call.in(0), sample, classes);
    const float* targets = call.in(2) + sample * classes;
    const auto label = static_cast<int>(std::max_element(targets, targets + classes) - targets);
    const float largest = *std::max_element(logits.data(), logits.data() + classes);
    const float sum = softmax_weight(logits, largest).sum();
    float mass = 0;
    float expected = 0;
    int rank = 0;
    for (int c = 0; c < classes; ++c) {
      const float target = smoothed_target(targets[c], smoothing, classes);
      mass += target;
      expected += target * (logits[c] - largest);
      rank += outranks(logits[c], c, logits[label], label) ? 1 : 0;
    }
    call.out(0)[2 * sample] = mass * std::log(sum) - expected;
    call.out(0)[2 * sample + 1] = static_cast<float>(rank);
    if (call.outputs() == 1) continue;
    auto dlogits = row(call.out(1), sample, classes);
    dlogits = softmax_weight(logits, largest) / sum;
    for (int c = 0; c < classes; ++c) {
      dlogits[c] = (mass * dlogits[c] - smoothed_target(targets[c], smoothing, classes)) *
                   (control.sample_weight * control.loss_scale);
    }
  }
}

void output_loss(const OutputLoss& /*op*/, const Call& call) {
  const Shape& shape = call.tiles.inputs[0];
  const int64_t length = shape.elements() / shape.n;
  const StepControl& control = *call.in<StepControl>(1);
  const bool has_targets = call.inputs() == 3;
  const float weight = (has_targets ? control.sample_weight : 1) * control.loss_scale;
  for (int64_t sample = 0; sample < shape.n; ++sample) {
    double loss = 0;
    for (int64_t i = sample * length; i < (sample + 1) * length; ++i) {
      const LossTerm term =
          has_targets ? squared_error(call.in(0)[i], call.in(2)[i], static_cast<float>(length))
                      : LossTerm{call.in(0)[i], 1};
      loss += term.loss;
      if (call.outputs() == 2) call.out(1)[i] = term.slope * weight;
    }
    call.out(0)[2 * sample] = static_cast<float>(loss);
    call.out(0)[2 * sample + 1] = -1;
  }
}

}  // namespace

void add_loss(KernelTable& table) {
  table.add(cross_entropy);
  table.add(soft_cross_entropy);
  table.add(output_loss);
}

}  // namespace isotrain::cpu
