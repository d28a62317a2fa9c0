#pragma once

#include <cmath>
#include <span>

#include "base/host_device.h"
#include "base/numerics/pages.h"
#include "config/job.h"
#include "ir/optim/step_state.h"
#include "ir/step_control.h"

namespace isotrain {

// An optimizer is a struct, named in a row of config/optimizers.h, with:
//   kState             the names of its fp32 tensors for each weight, which are a checkpoint's
//   groups declare(job, rule) which sets the phases and the settings that it needs a constructor
//   from `PageSettings` operator()(gradient, weight&, state&...)  the element-wise phase
//   direction(gradient, weight, state...)     if it declares `NormPhase::OfUpdate`
//
// The formulas are written once for every backend. They use only operations that IEEE 754 rounds
// correctly, and the build forbids fusing them, so they give the same bits wherever they run.

/// Whether each layer's weight is measured over all ranks before the update, and what beside it.
enum class NormPhase : uint8_t { None, OfGradient, OfUpdate };

/// A job's optimizer, as plain data that a kernel can take.
struct UpdateRule {
  Optimizer optimizer = {};
  double momentum = 0;
  double weight_decay = 0;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  double clip_norm = 0;  ///< 0: no clipping
  bool nesterov = false;
  bool spares_norms_and_biases = false;
  double trust = 0;          ///< LARS's coefficient
  double average_decay = 0;  ///< 0: no average of the weights is kept

  // What the optimizer declares.
  int state_tensors = 0;  ///< all of `kState`, or none
  NormPhase norms = NormPhase::None;
  double own_clip_norm = 0;  ///< it clips again after --clip-grad
  /// The whole-matrix phase multiplies each gradient by preconditioners, which it renews after so
  /// many updates. 0 if there is none.
  int64_t refresh_period = 0;
  bool may_stop_refreshing = false;
  /// Its pass with state yields directions, and one without applies them once the matrices among
  /// them are orthogonal.
  bool orthogonalizes = false;

  static UpdateRule of(const Job& job);
  std::span<const char* const> state_names() const;
  bool preconditions() const { return refresh_period > 0; }
};

/// What the pages of one parameter have in common in a step.
struct PageSettings {
  const UpdateRule& rule;
  const OptimizerClock& clock;
  double learning_rate;
  bool decays;
  const LayerSums* norms;  ///< squared; null until a norm phase has measured them
  bool is_matrix = false;

  constexpr double decay() const { return decays ? rule.weight_decay : 0; }
};

/// Records the verdict on a step, and unless it is skipped, advances the clock and sets the factor
/// that makes the clipped gradient of the sums.
ISOTRAIN_HOST_DEVICE inline void check_overflow_and_clip(const UpdateRule& rule, bool any_fault,
                                                         const StepTotals& totals,
                                                         OptimizerClock& clock) {
  clock.skip = any_fault || totals.failed_loads != 0 ? 1 : 0;
  if (clock.skip != 0) return;
  ++clock.updates;
  clock.beta1_power *= rule.beta1;
  clock.beta2_power *= rule.beta2;
  double factor = 1;
  if (rule.clip_norm > 0 || rule.own_clip_norm > 0) {
    const double norm = std::sqrt(totals.squared_norm.value()) * totals.sum_scale();
    if (const double clip = rule.clip_norm / (norm + 1e-6); clip > 0 && clip < 1) factor = clip;
    if (rule.own_clip_norm > 0 && norm * factor > rule.own_clip_norm)
      factor = rule.own_clip_norm / norm;
  }
  clock.clip_factor = factor * totals.sum_scale();
}

}  // namespace isotrain
