#include "ir/optim/optimizers.h"

namespace isotrain {

UpdateRule UpdateRule::of(const Job& job) {
  UpdateRule rule{.optimizer = job.opt,
                  .momentum = job.base_momentum(),
                  .weight_decay = job.weight_decay,
                  .beta1 = job.base_betas().at(0),
                  .beta2 = job.base_betas().at(1),
                  .epsilon = job.base_eps(),
                  .clip_norm = job.clip_grad.value_or(0),
                  .nesterov = job.nesterov,
                  .spares_norms_and_biases = job.no_decay_norm_bias,
                  .trust = job.lars_trust,
                  .average_decay = job.model_ema_decay.value_or(0)};
  visit_optimizer(job.opt, [&]<class Rule>(const OptimizerRow<Rule>& /*row*/) {
    rule.state_tensors = Rule::kState.size();
    Rule::declare(job, rule);
  });
  return rule;
}

std::span<const char* const> UpdateRule::state_names() const {
  std::span<const char* const> names;
  visit_optimizer(optimizer,
                  [&]<class Rule>(const OptimizerRow<Rule>& /*row*/) { names = Rule::kState; });
  return names.first(state_tensors);
}

}  // namespace isotrain
