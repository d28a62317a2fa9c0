#pragma once

#include "sim/cluster.h"

namespace isotrain {

// More ranks than cores. A rank that waits keeps asking for its core, so the system's scheduler
// sees no idle core and leaves each rank where it is.

/// How much slower than alone `busy` of the ranks compute, on average over the ways to spread the
/// ranks evenly.
double crowded_slowdown(double busy, int ranks, int cores);

/// For how long a message waits until its ranks have their turn. 0 if each has a core.
double turn_seconds(const Cluster& cluster, int ranks);

}  // namespace isotrain
