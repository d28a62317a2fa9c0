#pragma once

#include "sim/planner/profile.h"

namespace isotrain {

// These propose a choice for each block from profiles. A simulation then judges each proposal.

/// What a byte of memory, and a second of messages among replicas, count as in seconds.
struct Prices {
  double per_byte = 0;
  double per_replica_second = 1;
};

/// The cheapest use of the TP ranks for each block, with the hand-overs between neighbours, by
/// dynamic programming along the chain. `profiles` are those of plans with one use for all blocks,
/// in the order of `kTpModes`. A block that is `pinned` splits its slices.
std::vector<TpMode> cheapest_tp_modes(
    const std::array<std::vector<BlockProfile>, kTpModes.size()>& profiles,
    const std::vector<bool>& pinned, const Prices& prices);

/// Marks blocks of a stage that save at least `bytes` when recomputed, those first that save the
/// most for their time.
void choose_recomputed(const std::vector<BlockProfile>& profile, const Placement& placement,
                       int stage, double bytes, std::vector<bool>& recomputed);

}  // namespace isotrain
