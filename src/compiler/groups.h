#pragma once

#include <compare>
#include <vector>

#include "compiler/plan.h"

namespace isotrain {

/// Ranks that exchange messages on one stream: those of a collective, or a sender and its receiver.
/// No two streams of a rank share a group, so each can have a communicator to itself.
struct Group {
  int channel;  ///< the pipeline's direction, or a negative number for a collective's axis
  std::vector<int> ranks;  ///< in the order of the axis, or the sender first

  auto operator<=>(const Group&) const = default;
};

Group group_of(const Mesh& mesh, int rank, const Route& route);

/// All that a rank is in, in an order that all ranks share.
std::vector<Group> groups_of(const Plan& plan, int rank);

}  // namespace isotrain
