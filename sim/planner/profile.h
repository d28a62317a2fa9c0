#pragma once

#include "sim/simulate.h"

namespace isotrain {

/// What one block of the model costs a rank of its stage in a step, read off a plan's instructions.
struct BlockProfile {
  double seconds = 0;          ///< its kernels, and the messages among its TP ranks
  double forward_seconds = 0;  ///< of those, what a recomputation would repeat
  double update_seconds = 0;   ///< its share, by its weights, of the update
  double replica_seconds = 0;  ///< and of the messages among replicas, which compute may hide
  double handover_seconds =
      0;  ///< to gather the grains of its output from the TP ranks, in one direction
  double activation_bytes = 0;  ///< its share of the stage's, which a recomputation would save
  double state_bytes = 0;
};

std::vector<BlockProfile> profile_blocks(const Plan& plan, const Cluster& cluster,
                                         double kernel_factor);

}  // namespace isotrain
