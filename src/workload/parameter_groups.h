#pragma once

#include "config/job.h"
#include "ir/builder.h"

namespace isotrain {

/// Builds a job's network, with each parameter in its group.
Network build_with_groups(const Job& job, const std::function<Network(const GraphOptions&)>& build);

}  // namespace isotrain
