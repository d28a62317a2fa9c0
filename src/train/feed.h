#pragma once

#include "runtime/executor.h"
#include "workload/resolved_job.h"

namespace isotrain {

/// These samples of the training split, as the batch of a step.
Feed training_feed(const ResolvedJob& work, std::vector<int> samples, int64_t step);

/// `images` must outlive it.
Feed evaluation_feed(const ResolvedJob& work, const Dataset& images, std::vector<int> samples);

}  // namespace isotrain
