#pragma once

#include "compiler/route.h"
#include "sim/cluster.h"

namespace isotrain {

/// Where the ranks of a message lie, as one of them sees it.
struct Reach {
  int ranks = 2;
  int on_node = 2;  ///< of them
  int nodes = 1;
  int nodes_on_switch = 1;  ///< of those
};

/// Ranks fill the nodes in order, `per_node` at a time.
Reach reach_of(const Cluster& cluster, const Mesh& mesh, int rank, const Route& route,
               int per_node);

/// One rank's part in a message that has all links to itself.
struct MessageCost {
  double latency_seconds = 0;  ///< before the first byte moves
  double moving_seconds = 0;
  double link_seconds = 0;   ///< for which it would fill its device's link
  double nic_seconds = 0;    ///< and all of its node's NICs
  double network_bytes = 0;  ///< that it sends to other nodes, or else receives

  double seconds() const { return latency_seconds + moving_seconds; }
  void scale(double factor) {
    for (double* time : {&latency_seconds, &moving_seconds, &link_seconds, &nic_seconds})
      *time *= factor;
  }
};

/// A message's cost under the algorithm and protocol that are fastest at its size. `bytes` is the
/// size of the longer operand.
MessageCost message_cost(const Cluster& cluster, Action action, double bytes, const Reach& reach);

/// A message's place in `kMessageKinds`.
constexpr size_t kind_of(Action action) {
  return action <= Action::Receive
             ? 0
             : static_cast<size_t>(action) - static_cast<size_t>(Action::Receive);
}

/// What all NICs of a node send together.
double node_bytes_per_second(const Cluster& cluster);

}  // namespace isotrain
