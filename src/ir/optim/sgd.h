#pragma once

#include "ir/optim/update_rule.h"

namespace isotrain {

/// PyTorch's SGD.
struct Sgd {
  static constexpr std::array kState{"moment1"};
  static void declare(const Job& /*job*/, UpdateRule& rule) {
    if (rule.momentum == 0) rule.state_tensors = 0;
  }

  ISOTRAIN_HOST_DEVICE explicit Sgd(const PageSettings& page, double trust = 1)
      : rate_(static_cast<float>(page.learning_rate)),
        momentum_(static_cast<float>(page.rule.momentum)),
        decay_(static_cast<float>(page.decay())),
        trust_(static_cast<float>(trust)),
        nesterov_(page.rule.nesterov) {}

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

/// SGD with a trust ratio for each layer that decays (You, Gitman and Ginsburg, 2017).
struct Lars : Sgd {
  static void declare(const Job& job, UpdateRule& rule) {
    Sgd::declare(job, rule);
    rule.norms = NormPhase::OfGradient;
    rule.epsilon = job.lars_eps;
    rule.spares_norms_and_biases = true;
  }

  ISOTRAIN_HOST_DEVICE explicit Lars(const PageSettings& page) : Sgd(page, trust_ratio(page)) {}

 private:
  ISOTRAIN_HOST_DEVICE static double trust_ratio(const PageSettings& page) {
    const double weight = std::sqrt(page.norms->first.value());
    const double gradient = std::sqrt(page.norms->second.value()) * page.clock.clip_factor;
    if (!page.decays || weight == 0 || gradient == 0) return 1;
    return page.rule.trust * weight / (gradient + page.decay() * weight + page.rule.epsilon);
  }
};

/// SGD on the gradients that thor.h preconditions.
struct Thor : Sgd {
  static void declare(const Job& job, UpdateRule& rule) {
    Sgd::declare(job, rule);
    rule.refresh_period = job.thor_frequency.value_or(1);
    rule.may_stop_refreshing = job.thor_stop;
  }

  ISOTRAIN_HOST_DEVICE explicit Thor(const PageSettings& page) : Sgd(page) {}
};

}  // namespace isotrain
