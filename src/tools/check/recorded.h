#pragma once

#include "tools/check/compare.h"

namespace isotrain {

/// Compares two logs that were recorded from another framework, tensor by tensor, in the steps that
/// both have. docs/recording.md says how a fault is told from rounding.
Comparison compare_recorded(const Log& reference, const Log& other, std::optional<double> rtol);

/// How far all parameters are from the reference's after so many steps, as a share of their norm.
double weight_distance(const Log& reference, const Log& other, int64_t steps);

}  // namespace isotrain
