#pragma once

#include <cmath>

#include "base/host_device.h"
#include "base/numerics/pages.h"
#include "config/job.h"
#include "ir/optim/step_state.h"

namespace isotrain {

// The optimizers' formulas, written once for every backend; those of SGD and Adam are PyTorch's.
// They use only operations that IEEE 754 rounds correctly, and the build forbids fusing them, so
// they give the same bits wherever they run.

struct UpdateRule {
  Optimizer optimizer = Optimizer::Sgd;
  double momentum = 0;
  double weight_decay = 0;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;    ///< Adam's or LARS's
  double clip_norm = 0;  ///< 0: no clipping
  bool nesterov = false;
  bool spares_norms_and_biases = false;
  double trust = 0;  ///< LARS's coefficient
  bool thor_may_stop = false;

  static UpdateRule of(const Job& job) {
    const bool lars = job.opt == Optimizer::Lars;
    return {job.opt,
            job.base_momentum(),
            job.weight_decay,
            job.betas.at(0),
            job.betas.at(1),
            lars ? job.lars_eps : job.eps,
            job.clip_grad.value_or(0),
            job.nesterov,
            job.no_decay_norm_bias || lars,
            job.lars_trust,
            job.thor_stop};
  }

  /// Floats of state for each weight.
  constexpr int moments() const {
    if (is_adam(optimizer)) return 2;
    return momentum != 0 ? 1 : 0;
  }

  constexpr double decay_of(PageTag tag) const {
    return spares_norms_and_biases && tag.norm_or_bias != 0 ? 0 : weight_decay;
  }
};

/// LARS's factor for a layer, from the squared norms of its weight and of its gradient.
ISOTRAIN_HOST_DEVICE inline double trust_ratio(const UpdateRule& rule, const LayerSums& norms,
                                               double clip_factor) {
  const double weight = std::sqrt(norms.first.value());
  const double gradient = std::sqrt(norms.second.value()) * clip_factor;
  if (weight == 0 || gradient == 0) return 1;
  return rule.trust * weight / (gradient + rule.weight_decay * weight + rule.epsilon);
}

/// SGD, and the end of LARS and of THOR.
class SgdStep {
 public:
  ISOTRAIN_HOST_DEVICE SgdStep(const UpdateRule& rule, double rate, double decay, double trust)
      : rate_(static_cast<float>(rate)),
        momentum_(static_cast<float>(rule.momentum)),
        decay_(static_cast<float>(decay)),
        trust_(static_cast<float>(trust)),
        nesterov_(rule.nesterov) {}

  ISOTRAIN_HOST_DEVICE void operator()(float gradient, float& weight) const {
    weight -= rate_ * (trust_ * (gradient + decay_ * weight));
  }

  ISOTRAIN_HOST_DEVICE void operator()(float gradient, float& weight, float& velocity) const {
    gradient = trust_ * (gradient + decay_ * weight);
    velocity = momentum_ * velocity + gradient;
    const float ahead = gradient + momentum_ * velocity;
    weight -= rate_ * (nesterov_ ? ahead : velocity);
  }

 private:
  float rate_, momentum_, decay_, trust_;
  bool nesterov_;
};

/// Adam adds the decay to the gradient; AdamW shrinks the weight instead.
class AdamStep {
 public:
  ISOTRAIN_HOST_DEVICE AdamStep(const UpdateRule& rule, double rate, double decay,
                                const OptimizerClock& clock)
      : decay_(static_cast<float>(rule.optimizer == Optimizer::Adam ? decay : 0)),
        shrink_(static_cast<float>(rule.optimizer == Optimizer::AdamW ? 1 - rate * decay : 1)),
        gain1_(static_cast<float>(1 - rule.beta1)),
        beta2_(static_cast<float>(rule.beta2)),
        gain2_(static_cast<float>(1 - rule.beta2)),
        step_(static_cast<float>(rate / (1 - clock.beta1_power))),
        correction_(static_cast<float>(1 / std::sqrt(1 - clock.beta2_power))),
        epsilon_(static_cast<float>(rule.epsilon)) {}

  ISOTRAIN_HOST_DEVICE void operator()(float gradient, float& weight, float& mean,
                                       float& square) const {
    gradient += decay_ * weight;
    mean += gain1_ * (gradient - mean);
    square = beta2_ * square + gain2_ * gradient * gradient;
    weight = shrink_ * weight - step_ * (mean / (std::sqrt(square) * correction_ + epsilon_));
  }

 private:
  float decay_, shrink_, gain1_, beta2_, gain2_, step_, correction_, epsilon_;
};

/// The operands of an update. What the rule does not need is null.
struct UpdateOperands {
  const StepControl* control;
  const OptimizerClock* clock;
  const PageTag* tags;
  const LayerSums* layer_norms;
  float* weights;
  float* first_moments;
  float* second_moments;
};

/// Calls `apply(step, weights, moments...)` with the step that one page takes.
template <class Apply>
ISOTRAIN_HOST_DEVICE void with_step(const UpdateRule& rule, const UpdateOperands& on, int64_t page,
                                    Apply apply) {
  const PageTag tag = on.tags[page];
  const double rate = on.control->rate;
  if (on.second_moments != nullptr) {
    return apply(AdamStep(rule, rate, rule.decay_of(tag), *on.clock), on.weights, on.first_moments,
                 on.second_moments);
  }
  const bool trusted = on.layer_norms != nullptr && tag.norm_or_bias == 0;
  const SgdStep step(
      rule, rate, rule.decay_of(tag),
      trusted ? trust_ratio(rule, on.layer_norms[tag.parameter], on.clock->clip_factor) : 1);
  on.first_moments != nullptr ? apply(step, on.weights, on.first_moments) : apply(step, on.weights);
}

/// Records the verdict on a step, and unless it is skipped, advances the clock and sets the factor
/// that clips the gradient.
ISOTRAIN_HOST_DEVICE inline void check_overflow_and_clip(const UpdateRule& rule, bool any_fault,
                                                         const StepTotals& totals,
                                                         OptimizerClock& clock) {
  clock.skip = any_fault ? 1 : 0;
  if (any_fault) return;
  ++clock.updates;
  clock.beta1_power *= rule.beta1;
  clock.beta2_power *= rule.beta2;
  if (rule.clip_norm == 0) return;
  const double factor = rule.clip_norm / (std::sqrt(totals.squared_norm.value()) + 1e-6);
  clock.clip_factor = factor < 1 ? factor : 1;
}

}  // namespace isotrain
