#pragma once

#include <concepts>

#include "ir/optim/adam.h"
#include "ir/optim/lamb.h"
#include "ir/optim/muon.h"
#include "ir/optim/sgd.h"

namespace isotrain {

/// Calls `visit(row)` with an optimizer's row of the table.
template <class Visit>
void visit_optimizer(Optimizer optimizer, Visit visit) {
  std::apply(
      [&](const auto&... row) {
        ((row.spec.name == spec_of(optimizer).name ? visit(row) : void()), ...);
      },
      kOptimizers);
}

/// Calls `Kernel<Rule, number of state tensors>::run(arguments...)`.
template <template <class, size_t> class Kernel, class... Arguments>
void dispatch_optimizer(const UpdateRule& rule, const Arguments&... arguments) {
  visit_optimizer(rule.optimizer, [&]<class Rule>(const OptimizerRow<Rule>& /*row*/) {
    if constexpr (std::invocable<const Rule&, float, float&>) {
      if (rule.state_tensors == 0) return Kernel<Rule, 0>::run(arguments...);
    }
    Kernel<Rule, Rule::kState.size()>::run(arguments...);
  });
}

template <class Rule>
concept MeasuresItsUpdate = requires { &Rule::direction; };

}  // namespace isotrain
