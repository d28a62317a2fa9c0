#pragma once

#include "sim/simulate.h"

// How far a prediction can be trusted.

namespace isotrain {

struct StepRange {
  double low_seconds = 0;
  double high_seconds = 0;
};

/// The step with all kernels and links at the fast ends of their uncertainties, and at the slow.
StepRange step_range(const Plan& plan, const Cluster& cluster, const Prediction& prediction,
                     Assumptions assumptions);

/// What a prediction rests on that has been compared with no measurement.
std::vector<std::string> not_validated(const Plan& plan, const Cluster& cluster,
                                       const Prediction& prediction, const Assumptions& assumptions,
                                       bool is_imported = false);

}  // namespace isotrain
