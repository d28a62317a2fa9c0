#pragma once

#include "workload/resolved_job.h"
#include "workload/starting_weights.h"

namespace isotrain {

/// Matches the data's classes to the classifier's outputs, and settles their number and names. The
/// first of `descriptions` counts most.
void settle_classes(ResolvedJob& work, const std::vector<Description>& descriptions);

}  // namespace isotrain
