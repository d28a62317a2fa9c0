#include "sim/costs/crowding.h"

#include <cmath>

namespace isotrain {

double crowded_slowdown(double busy, int ranks, int cores) {
  const double on_core = 1.0 * ranks / cores;
  double idle = 1;  // the chance that a core has none of them
  for (int placed = 0; placed < std::min<double>(busy, ranks); ++placed)
    idle *= std::max(1 - std::min(busy - placed, 1.0) * on_core / (ranks - placed), 0.0);
  return busy > 0 ? busy / (cores * (1 - idle)) : 1;
}

/// It arrives halfway through another rank's slice, unless its own rank has the core.
double turn_seconds(const Cluster& cluster, int ranks) {
  return cluster.host.slice_us * kMicro / 2 * std::max(1 - 1.0 * cluster.node.devices / ranks, 0.0);
}

}  // namespace isotrain
