#pragma once

#include "ir/optim/update_rule.h"

namespace isotrain {

/// timm's Muon (Jordan et al., 2024): a matrix moves along its orthogonalized momentum, and any
/// other weight as under AdamW. It takes two element-wise passes, with `Orthogonalize` in between.
struct Muon {
  static constexpr std::array kState{"moment1", "moment2"};
  static void declare(const Job& /*job*/, UpdateRule& rule) { rule.orthogonalizes = true; }

  ISOTRAIN_HOST_DEVICE explicit Muon(const PageSettings& page)
      : gain1_(static_cast<float>(1 - (page.is_matrix ? page.rule.momentum : page.rule.beta1))),
        beta2_(static_cast<float>(page.rule.beta2)),
        gain2_(static_cast<float>(1 - page.rule.beta2)),
        correction1_(static_cast<float>(1 / (1 - page.clock.beta1_power))),
        correction2_(static_cast<float>(1 / std::sqrt(1 - page.clock.beta2_power))),
        epsilon_(static_cast<float>(page.rule.epsilon)),
        shrink_(static_cast<float>(1 - page.learning_rate * page.decay())),
        rate_(static_cast<float>(page.learning_rate)),
        ahead_(page.rule.nesterov ? gain1_ : 0),
        is_matrix_(page.is_matrix) {}

  /// The first pass moves the state, and writes a direction in the weight's place.
  ISOTRAIN_HOST_DEVICE void operator()(float gradient, float& result, float& mean,
                                       float& square) const {
    mean += gain1_ * (gradient - mean);
    square = is_matrix_ ? 0 : beta2_ * square + gain2_ * gradient * gradient;
    const float along = mean + ahead_ * (gradient - mean);
    result =
        is_matrix_ ? along : correction1_ * along / (std::sqrt(square) * correction2_ + epsilon_);
  }

  /// The second has no state, and takes that direction for the gradient.
  ISOTRAIN_HOST_DEVICE void operator()(float along, float& weight) const {
    weight = shrink_ * weight - rate_ * along;
  }

 private:
  float gain1_, beta2_, gain2_, correction1_, correction2_, epsilon_, shrink_, rate_, ahead_;
  bool is_matrix_;
};

}  // namespace isotrain
