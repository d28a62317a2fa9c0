#pragma once

#include "ir/optim/adam.h"

namespace isotrain {

/// LAMB (You et al., 2020) with timm's defaults: the whole gradient is clipped to a norm of 1, and
/// only a layer that decays is scaled by the norm of its weight over that of its update.
struct Lamb : AdamMoments {
  static void declare(const Job& /*job*/, UpdateRule& rule) {
    rule.norms = NormPhase::OfUpdate;
    rule.own_clip_norm = 1;
  }

  ISOTRAIN_HOST_DEVICE explicit Lamb(const PageSettings& page)
      : AdamMoments(page),
        correction_(static_cast<float>(1 / (1 - page.clock.beta1_power))),
        decay_(static_cast<float>(page.decay())),
        rate_(static_cast<float>(page.learning_rate * trust_ratio(page))) {}

  ISOTRAIN_HOST_DEVICE float direction(float gradient, float weight, float mean,
                                       float square) const {
    return advance_with_decay(gradient, weight, mean, square);
  }

  ISOTRAIN_HOST_DEVICE void operator()(float gradient, float& weight, float& mean,
                                       float& square) const {
    weight -= rate_ * advance_with_decay(gradient, weight, mean, square);
  }

 private:
  ISOTRAIN_HOST_DEVICE static double trust_ratio(const PageSettings& page) {
    if (page.norms == nullptr || page.decay() == 0) return 1;
    const double weight = std::sqrt(page.norms->first.value());
    const double update = std::sqrt(page.norms->second.value());
    return weight > 0 && update > 0 ? weight / update : 1;
  }

  ISOTRAIN_HOST_DEVICE float advance_with_decay(float gradient, float weight, float& mean,
                                                float& square) const {
    return correction_ * advance(gradient, mean, square) + decay_ * weight;
  }

  float correction_, decay_, rate_;
};

}  // namespace isotrain
