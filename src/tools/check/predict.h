#pragma once

#include "sim/cluster.h"
#include "tools/check/launch.h"
#include "workload/resolved_job.h"

namespace isotrain {

/// Measures this machine for the launcher's job, briefly, into a cluster file. Returns why it could
/// not, or nothing.
std::optional<std::string> calibrate_here(const Launcher& launcher, int most_ranks,
                                          DeviceKind device, const Path& file);

/// What the simulator expects of a layout. All of it is kept in `file`.
Expectation expectation_for(const ResolvedJob& work, const Layout& layout, const Cluster& cluster,
                            bool evaluates, const Path& file);

}  // namespace isotrain
