#pragma once

#include "ir/optim/update_rule.h"

namespace isotrain {

/// Adam's two running means, which other optimizers build on.
class AdamMoments {
 public:
  static constexpr std::array kState{"moment1", "moment2"};

  ISOTRAIN_HOST_DEVICE explicit AdamMoments(const PageSettings& page)
      : gain1_(static_cast<float>(1 - page.rule.beta1)),
        beta2_(static_cast<float>(page.rule.beta2)),
        gain2_(static_cast<float>(1 - page.rule.beta2)),
        correction_(static_cast<float>(1 / std::sqrt(1 - page.clock.beta2_power))),
        epsilon_(static_cast<float>(page.rule.epsilon)) {}

  /// Moves both, and returns the first over the corrected root of the second.
  ISOTRAIN_HOST_DEVICE float advance(float gradient, float& mean, float& square) const {
    mean += gain1_ * (gradient - mean);
    square = beta2_ * square + gain2_ * gradient * gradient;
    return mean / (std::sqrt(square) * correction_ + epsilon_);
  }

 private:
  float gain1_, beta2_, gain2_, correction_, epsilon_;
};

/// PyTorch's Adam, which adds the decay to the gradient.
struct Adam : AdamMoments {
  static void declare(const Job& /*job*/, UpdateRule& /*rule*/) {}

  ISOTRAIN_HOST_DEVICE explicit Adam(const PageSettings& page, bool decoupled = false)
      : AdamMoments(page),
        decay_(static_cast<float>(decoupled ? 0 : page.decay())),
        shrink_(static_cast<float>(decoupled ? 1 - page.learning_rate * page.decay() : 1)),
        rate_(static_cast<float>(page.learning_rate / (1 - page.clock.beta1_power))) {}

  ISOTRAIN_HOST_DEVICE void operator()(float gradient, float& weight, float& mean,
                                       float& square) const {
    weight = shrink_ * weight - rate_ * advance(gradient + decay_ * weight, mean, square);
  }

 private:
  float decay_, shrink_, rate_;
};

/// It shrinks the weight instead.
struct AdamW : Adam {
  ISOTRAIN_HOST_DEVICE explicit AdamW(const PageSettings& page) : Adam(page, true) {}
};

}  // namespace isotrain
