#include "sim/folding.h"

#include <map>
#include <numeric>

namespace isotrain {

namespace {

/// Where stages begin within nodes, the two ends of a stage differ from its middle, and so do their
/// neighbours, and theirs. Beyond this many ranks, such distant differences are left out.
constexpr int kMostRefinedRanks = 256;

/// Numbers equal signatures alike, in the order in which they first appear.
struct Classes {
  template <class Signature>
  Classes(int count, Signature signature) {
    std::map<std::vector<int>, int> numbers;
    for (int i = 0; i < count; ++i) {
      const auto [entry, is_new] = numbers.try_emplace(signature(i), count_of(numbers));
      of.push_back(entry->second);
      if (is_new) first.push_back(i);
    }
  }

  std::vector<int> of, first;
};

/// Calls `visit(rank)` for each rank of a replica, rising.
template <class Visit>
void for_each_rank_of(const Mesh& mesh, int dp_rank, Visit visit) {
  for (int stage = 0; stage < mesh.pp; ++stage) {
    for (int tp_rank = 0; tp_rank < mesh.tp; ++tp_rank) visit(mesh.rank({dp_rank, tp_rank, stage}));
  }
}

/// By their work, and by which of their ranks share a node or a switch.
Classes replicas_by_themselves(const Mesh& mesh, const Program& program, const Cluster& cluster,
                               int per_node) {
  return {mesh.dp, [&](int dp_rank) {
            std::vector signature{program.class_of_replica[dp_rank]};
            int last_node = mesh.rank({dp_rank}) / per_node;
            for_each_rank_of(mesh, dp_rank, [&](int rank) {
              const int node = rank / per_node;
              const int per_switch = cluster.network.nodes_per_switch;
              const bool other_switch = cluster.network.oversubscription > 1 &&
                                        node / per_switch != last_node / per_switch;
              signature.push_back((node != last_node ? 1 : 0) + (other_switch ? 1 : 0));
              last_node = node;
            });
            return signature;
          }};
}

/// By their speed and by who is on them.
Classes nodes_by_replicas(const Mesh& mesh, const Cluster& cluster, int per_node,
                          const Classes& replicas) {
  std::map<double, int> speeds;
  return {static_cast<int>(ceil_div(mesh.ranks(), per_node)), [&](int node) {
            std::vector<int> signature;
            for (int rank = node * per_node; rank < std::min((node + 1) * per_node, mesh.ranks());
                 ++rank) {
              Coordinates at = mesh.coordinates(rank);
              at.dp_rank = replicas.of[at.dp_rank];
              signature.push_back(mesh.rank(at));
            }
            std::ranges::sort(signature);
            signature.push_back(
                speeds.try_emplace(cluster.speed_of(node), count_of(speeds)).first->second);
            return signature;
          }};
}

}  // namespace

int ranks_per_node(const Cluster& cluster, const Plan& plan) {
  const int room = cluster.ranks_per_node(plan.threads());
  return cluster.node.shared ? std::max(room, plan.mesh().ranks()) : room;
}

Folding fold(const Plan& plan, const Program& program, const Cluster& cluster, bool folds) {
  const Mesh& mesh = plan.mesh();
  const int per_node = ranks_per_node(cluster, plan);
  Classes replicas = folds ? replicas_by_themselves(mesh, program, cluster, per_node)
                           : Classes(mesh.dp, [](int dp_rank) { return std::vector{dp_rank}; });
  Classes nodes = nodes_by_replicas(mesh, cluster, per_node, replicas);
  for (size_t before = 0; before < replicas.first.size();) {
    if (before > 0 && count_of(replicas.first) * mesh.tp * mesh.pp > kMostRefinedRanks) break;
    before = replicas.first.size();
    replicas = Classes(mesh.dp, [&](int dp_rank) {
      std::vector signature{replicas.of[dp_rank]};
      for_each_rank_of(mesh, dp_rank,
                       [&](int rank) { signature.push_back(nodes.of[rank / per_node]); });
      return signature;
    });
    nodes = nodes_by_replicas(mesh, cluster, per_node, replicas);
  }

  Folding folding{
      {count_of(replicas.first), plan.planned_tp(), mesh.pp}, {}, per_node, count_of(nodes.first)};
  folding.ranks.resize(folding.mesh.ranks());
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    const Coordinates at = mesh.coordinates(rank);
    Folding::Rank& stands = folding.ranks[folding.mesh.rank(
        {replicas.of[at.dp_rank], at.tp_rank % plan.planned_tp(), at.stage})];
    const int node = rank / per_node;
    if (stands.replicas == 0) stands = {at, 0, 0, nodes.of[node], cluster.speed_of(node)};
    ++stands.replicas;
    stands.on_node += mesh.rank(stands.at) / per_node == node ? 1 : 0;
  }
  return folding;
}

}  // namespace isotrain
