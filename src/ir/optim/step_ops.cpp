#include "ir/optim/step_ops.h"

#include <fmt/format.h>

#include "base/text.h"

namespace isotrain {

std::string AccumulateGrad::describe() const {
  std::string text = "deposit";
  for (const Term& term : terms) {
    if (terms.size() > 1) text += fmt::format(" #{}", term.parameter);
    if (term.uses > 1) text += fmt::format(" 1/{}", term.uses);
  }
  return text;
}

std::string AccumulateStats::describe() const {
  return fmt::format("observe x{}{}", samples,
                     parameters.size() > 1 ? " #" + join_numbers(parameters, " #") : "");
}

std::string MoveStatistics::describe() const {
  return momentum == kBatchNormMomentum ? "move_statistics"
                                        : fmt::format("move_statistics m{}", momentum);
}

std::string MoveAverage::describe() const { return fmt::format("move_average {}", decay); }

std::string RuleOp::describe_as(const char* name) const {
  const OptimizerSpec& spec = spec_of(rule.optimizer);
  std::string own = !spec.momentum ? fmt::format("b{}/{}", rule.beta1, rule.beta2)
                                   : fmt::format("m{}{} t{}", rule.momentum,
                                                 rule.nesterov ? " nesterov" : "", rule.trust);
  if (rule.orthogonalizes)
    own += fmt::format(" b{}/{} s{}", rule.beta1, rule.beta2, rule.state_tensors);
  return fmt::format("{} {} {} e{} d{}{} c{}", name, spec.name, own, rule.epsilon,
                     rule.weight_decay, rule.spares_norms_and_biases ? " sparing" : "",
                     rule.clip_norm);
}

GpuPasses Update::gpu_passes(const OperandBytes& on) const {
  const int state = 1 + rule.state_tensors;
  return {1, on.in(0) + 2 * on.all_out(state) + on.out(state + 1)};
}

}  // namespace isotrain
