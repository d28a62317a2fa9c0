#pragma once

#include <utility>

#include "backend/common/formulas.h"
#include "backend/common/kernel_table.h"
#include "ir/optim/optimizers.h"

namespace isotrain {

/// The weights, and then each tensor of the optimizer's state.
template <class Float, size_t kState>
struct StateArrays {
  /// `function(gradient, weight, state...)` at one element.
  template <class Function>
  ISOTRAIN_HOST_DEVICE auto apply(const Function& function, float gradient, int64_t element) const {
    return apply(function, gradient, element, std::make_index_sequence<1 + kState>());
  }

  template <class Function, size_t... kEach>
  ISOTRAIN_HOST_DEVICE auto apply(const Function& function, float gradient, int64_t element,
                                  std::index_sequence<kEach...> /*arrays*/) const {
    return function(gradient, arrays[kEach][element]...);
  }

  std::array<Float*, 1 + kState> arrays;
};

/// What Update and MeasureUpdate both take after the gradient sums.
struct StepOperands {
  StepOperands(const UpdateRule& update_rule, const Call& call)
      : rule(update_rule),
        control(call.in<StepControl>(1)),
        clock(call.in<OptimizerClock>(2)),
        tags(call.in<PageTag>(3)) {}

  ISOTRAIN_HOST_DEVICE PageSettings settings(int64_t page) const {
    const PageTag tag = tags[page];
    const double factor = rate_factors != nullptr ? rate_factors[tag.parameter] : 1;
    return {rule,
            *clock,
            factor * control->rate,
            tag.no_decay == 0,
            norms != nullptr ? norms + tag.parameter : nullptr,
            tag.is_matrix != 0};
  }

  ISOTRAIN_HOST_DEVICE float clip_factor() const {
    const bool takes_directions = rule.orthogonalizes && rule.state_tensors == 0;
    return takes_directions ? 1 : static_cast<float>(clock->clip_factor);
  }

  UpdateRule rule;
  const StepControl* control;
  const OptimizerClock* clock;
  const PageTag* tags;
  const LayerSums* norms = nullptr;
  const double* rate_factors = nullptr;
};

template <size_t kState>
struct UpdateOperands : StepOperands {
  UpdateOperands(const UpdateRule& update_rule, const Call& call)
      : StepOperands(update_rule, call) {
    int next = 4;
    if (rule.norms != NormPhase::None) norms = call.in<LayerSums>(next++);
    if (next < call.inputs()) rate_factors = call.in<double>(next);
    for (size_t i = 0; i <= kState; ++i) state.arrays[i] = call.out(static_cast<int>(i));
  }

  StateArrays<float, kState> state{};
};

template <size_t kState>
struct MeasureUpdateOperands : StepOperands {
  MeasureUpdateOperands(const UpdateRule& update_rule, const Call& call)
      : StepOperands(update_rule, call) {
    for (size_t i = 0; i <= kState; ++i) state.arrays[i] = call.in(4 + static_cast<int>(i));
  }

  StateArrays<const float, kState> state{};
};

/// A rule's `direction`, as a function.
template <class Rule>
struct DirectionOf {
  template <class... Floats>
  ISOTRAIN_HOST_DEVICE float operator()(Floats... values) const {
    return rule.direction(values...);
  }

  Rule rule;
};

}  // namespace isotrain
