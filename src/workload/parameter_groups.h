#pragma once

#include <functional>

#include "config/job.h"
#include "ir/builder.h"
#include "models/model.h"

namespace isotrain {

/// Builds a job's network, with each parameter in its group. Without a `model`, a parameter has
/// only its own name, and each block is a layer.
Network build_with_groups(const Job& job, const std::function<Network(const GraphOptions&)>& build,
                          const ModelSpec* model = nullptr);

}  // namespace isotrain
