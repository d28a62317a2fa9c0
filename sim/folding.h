#pragma once

#include "compiler/plan.h"
#include "sim/cluster.h"

namespace isotrain {

/// The ranks that a simulation needs. Replicas that do the same work, on nodes of the same speed
/// and among the same neighbours, take the same time, so one of them stands for all. So
/// does the one TP rank that a foreign plan has.
struct Folding {
  struct Rank {
    Coordinates at;    ///< of the real rank that stands for the others
    int replicas = 0;  ///< that it stands for
    int on_node = 0;   ///< of those, on its own node
    int node_class = 0;
    double speed = 1;
  };

  Mesh mesh;  ///< with one replica for each class
  std::vector<Rank> ranks;
  int ranks_per_node = 1;
  int node_classes = 0;
};

/// A shared node takes all ranks, and another has a core for each of their threads.
int ranks_per_node(const Cluster& cluster, const Plan& plan);

/// Without `folds`, every rank stands for itself.
Folding fold(const Plan& plan, const Program& program, const Cluster& cluster, bool folds);

}  // namespace isotrain
