#pragma once

#include <limits>

#include "backend/common/formulas.h"
#include "backend/common/kernel_table.h"
#include "ir/step_control.h"

// The losses of one sample, for every backend. A team is a GPU's warp or a `SingleThread`.

namespace isotrain {

/// What all losses read and write. Model outputs and their gradients are of type T.
template <class T>
struct LossOperands {
  explicit LossOperands(const Call& call)
      : length(call.tiles.inputs[0].elements() / call.tiles.inputs[0].n),
        outputs(call.in<T>(0)),
        control(call.in<StepControl>(1)),
        scores(call.out(0)),
        gradients(call.outputs() == 2 ? call.out<T>(1) : nullptr) {
    if (call.inputs() < 3) return;
    if (call.tiles.inputs[2].type == DType::I32) {
      labels = call.in<std::int32_t>(2);
    } else {
      targets = call.in(2);
    }
  }

  int64_t length;
  const T* outputs;
  const StepControl* control;
  const std::int32_t* labels = nullptr;
  const float* targets = nullptr;
  float* scores;
  T* gradients;
};

/// One sample's loss, against a label or against a probability for each class.
template <class T, class Team>
ISOTRAIN_HOST_DEVICE void cross_entropy(const LossOperands<T>& on, float smoothing, int64_t sample,
                                        Team team) {
  const auto classes = static_cast<int>(on.length);
  const auto logit = [&](int64_t c) {
    return static_cast<float>(on.outputs[sample * classes + c]);
  };
  const auto probability = [&](int64_t c) {
    if (on.labels == nullptr) return on.targets[sample * classes + c];
    return c == on.labels[sample] ? 1.0F : 0.0F;
  };
  if (on.labels != nullptr && on.labels[sample] < 0) {
    if (team.leads()) {
      on.scores[2 * sample] = 0;
      on.scores[2 * sample + 1] = -1;
    }
    if (on.gradients != nullptr)
      team.for_each(classes, [&](int64_t c) { on.gradients[sample * classes + c] = T(0.0F); });
    return;
  }
  const auto target = [&](int64_t c) {
    return smoothed_target(probability(c), smoothing, classes);
  };
  const float likeliest = team.largest(classes, probability);
  const int label = -team.largest(classes, [&](int64_t c) {
    return probability(c) == likeliest ? -static_cast<int>(c) : 1 - classes;
  });
  const int rank = team.total(classes, [&](int64_t c) {
    return outranks(logit(c), static_cast<int>(c), logit(label), label) ? 1 : 0;
  });

  const float largest = team.largest(classes, logit);
  const auto weight = [&](int64_t c) { return exponential(logit(c) - largest); };
  const float sum = team.total(classes, weight);
  const float mass = on.labels != nullptr ? 1 : team.total(classes, target);
  const float expected =
      team.total(classes, [&](int64_t c) { return target(c) * (logit(c) - largest); });
  if (team.leads()) {
    on.scores[2 * sample] = mass * logarithm(sum) - expected;
    on.scores[2 * sample + 1] = static_cast<float>(rank);
  }
  if (on.gradients == nullptr) return;
  const float share = on.control->sample_weight * on.control->loss_scale;
  team.for_each(classes, [&](int64_t c) {
    on.gradients[sample * classes + c] = T((mass * (weight(c) / sum) - target(c)) * share);
  });
}

template <class T, class Team>
ISOTRAIN_HOST_DEVICE void binary_cross_entropy(const LossOperands<T>& on, float smoothing,
                                               float threshold, int64_t sample, Team team) {
  const auto classes = static_cast<int>(on.length);
  const auto logit = [&](int64_t c) {
    return static_cast<float>(on.outputs[sample * classes + c]);
  };
  const auto probability = [&](int64_t c) { return on.targets[sample * classes + c]; };
  const float likeliest = team.largest(classes, probability);
  const float best = team.largest(classes, [&](int64_t c) {
    return probability(c) == likeliest ? logit(c) : std::numeric_limits<float>::lowest();
  });
  const int label = -team.largest(classes, [&](int64_t c) {
    return probability(c) == likeliest && logit(c) == best ? -static_cast<int>(c) : 1 - classes;
  });
  const int rank = team.total(classes, [&](int64_t c) {
    return outranks(logit(c), static_cast<int>(c), best, label) ? 1 : 0;
  });

  const float share =
      on.control->sample_weight * on.control->loss_scale / static_cast<float>(classes);
  const double loss = team.total(classes, [&](int64_t c) -> double {
    float target = smoothed_target(probability(c), smoothing, classes);
    if (threshold >= 0) target = target > threshold ? 1 : 0;
    const float x = logit(c);
    const float small = exponential(-magnitude(x));
    if (on.gradients != nullptr)
      on.gradients[sample * classes + c] = T(((x < 0 ? small : 1) / (1 + small) - target) * share);
    return ((x < 0 ? 0 : x) - x * target) + portable::log(1.0 + small);
  });
  if (!team.leads()) return;
  on.scores[2 * sample] = static_cast<float>(loss / classes);
  on.scores[2 * sample + 1] = likeliest > 0 ? static_cast<float>(rank) : -1;
}

/// The mean squared error if there are targets, and otherwise the sum of the outputs.
template <class T, class Team>
ISOTRAIN_HOST_DEVICE void output_loss(const LossOperands<T>& on, bool averages, int64_t sample,
                                      Team team) {
  const bool has_targets = on.targets != nullptr && !averages;
  const float share =
      (has_targets || averages ? on.control->sample_weight : 1) * on.control->loss_scale;
  const double loss = team.total(on.length, [&](int64_t i) -> double {
    const int64_t at = sample * on.length + i;
    const auto output = static_cast<float>(on.outputs[at]);
    const LossTerm term = has_targets
                              ? squared_error(output, on.targets[at], static_cast<float>(on.length))
                              : LossTerm{output, 1};
    if (on.gradients != nullptr) on.gradients[at] = T(term.slope * share);
    return term.loss;
  });
  if (!team.leads()) return;
  on.scores[2 * sample] = static_cast<float>(loss);
  on.scores[2 * sample + 1] = averages && on.targets != nullptr ? on.targets[sample] : -1;
}

}  // namespace isotrain
