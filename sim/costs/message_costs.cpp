#include "sim/costs/message_costs.h"

#include <bit>
#include <cmath>

namespace isotrain {

namespace {

/// NCCL's protocols trade bandwidth for latency: Simple, LL128 and LL. These ratios, and the tree's
/// efficiency, are from its tuning model (src/graph/tuning.cc).
struct Protocol {
  double latency, bandwidth;
  // Within a node, where a cluster may have fitted figures.
  double link_latency = latency;
  double link_bandwidth = bandwidth;
  double start_us = 0;
};
constexpr std::array<Protocol, 3> kProtocols{{{1, 1}, {1.9 / 3.4, 0.92}, {0.6 / 3.4, 0.5}}};
constexpr double kTreeEfficiency = 0.75;

Protocol protocol_of(const Cluster::Node& node, size_t index) {
  Protocol protocol = kProtocols.at(index);
  protocol.link_bandwidth = std::array{1.0, node.ll128_share, node.ll_share}.at(index);
  if (!node.simple_us) return protocol;
  protocol.link_latency = 1;
  protocol.start_us = std::array{*node.simple_us, node.ll128_us, 0.0}.at(index);
  return protocol;
}

/// What an algorithm asks of the links.
struct Traffic {
  double link_hops = 0;
  double network_hops = 0;
  double link_bytes = 0;        ///< that each device sends within its node
  double node_bytes = 0;        ///< that each node sends
  double leaving_switch = 1;    ///< the share of those that also leaves the node's switch
  double steps = network_hops;  ///< that each wait for the network
};

double others(int count) { return (count - 1.0) / count; }

Traffic direct(const Cluster::Node& node, Action action, double bytes, const Reach& reach) {
  const bool inside = reach.nodes == 1;
  Traffic traffic{inside ? 1.0 : 0, inside ? 0 : 1.0, inside ? bytes : 0, inside ? 0 : bytes};
  if (action != Action::AllToAll) return traffic;
  traffic.link_hops *= node.all_to_all_hops;
  traffic.link_bytes = bytes * (reach.on_node - 1) / reach.ranks;
  traffic.node_bytes = bytes * reach.on_node * (reach.ranks - reach.on_node) / reach.ranks;
  return traffic;
}

/// It enters and leaves each node, and each switch, once.
Traffic ring(double laps, double bytes, const Reach& reach) {
  const double sent = laps * others(reach.ranks) * bytes;
  return {laps * (reach.ranks - reach.nodes), laps * (reach.nodes - 1),
          reach.on_node > 1 ? sent : 0,       reach.nodes > 1 ? sent : 0,
          1.0 / reach.nodes_on_switch,        reach.nodes > 1 ? laps * (reach.ranks - 1) : 0};
}

/// A ring within each node, and a binary tree between the nodes.
Traffic tree(double laps, double bytes, const Reach& reach) {
  const auto levels = static_cast<double>(std::bit_width(static_cast<unsigned>(reach.nodes - 1)));
  return {laps * (reach.on_node - 1), laps * levels, laps * others(reach.on_node) * bytes,
          laps * others(reach.nodes) * bytes / kTreeEfficiency};
}

double link_bytes_per_second(const Cluster& cluster, int devices) {
  const Cluster::Node& node = cluster.node;
  const auto doublings = static_cast<size_t>(std::bit_width(static_cast<unsigned>(devices - 1)));
  const double share = doublings <= node.link_shares.size() ? node.link_shares[doublings - 1] : 1;
  return cluster.required(node.link_gb_per_s, "node.link_gb_per_s") * kGiga * node.link_efficiency *
         share;
}

MessageCost cost_of(const Cluster& cluster, const Traffic& traffic, const Reach& reach,
                    const Protocol& protocol) {
  const Cluster::Network& network = cluster.network;
  MessageCost cost;
  cost.latency_seconds =
      kMicro * (cluster.node.message_us + protocol.start_us +
                protocol.link_latency * traffic.link_hops * cluster.node.link_latency_us +
                protocol.latency * traffic.network_hops * network.latency_us +
                traffic.steps * network.step_us);
  if (traffic.link_bytes > 0)
    cost.link_seconds = traffic.link_bytes /
                        (link_bytes_per_second(cluster, reach.on_node) * protocol.link_bandwidth);
  cost.moving_seconds = cost.link_seconds;
  if (traffic.node_bytes == 0) return cost;

  cost.network_bytes = traffic.node_bytes / reach.on_node;
  const double through_nics =
      traffic.node_bytes / (node_bytes_per_second(cluster) * protocol.bandwidth);
  const double uplink =
      reach.nodes_on_switch < reach.nodes ? network.oversubscription * traffic.leaving_switch : 0;
  // A device reaches one NIC, or its share of them if there are more NICs than devices.
  const double reached =
      std::min(1.0, 1.0 * reach.on_node / std::min(network.nics_per_node, cluster.node.devices));
  cost.nic_seconds = through_nics * std::max(1.0, uplink) / reach.on_node;
  cost.moving_seconds =
      std::max({cost.link_seconds, through_nics / reached, through_nics * uplink});
  return cost;
}

/// Between two measured sizes the time is linear, and beyond the last it grows with the bytes.
double measured_seconds(const Cluster::Calibration& table, Action action, double bytes, int ranks) {
  if (kind_of(action) > 0) bytes *= others(ranks) / others(table.message_ranks);
  const std::vector<double>& sizes = table.message_bytes;
  const std::vector<double>& us = table.message_us.at(kind_of(action));
  const size_t above = std::ranges::lower_bound(sizes, bytes) - sizes.begin();
  if (above == 0) return us.front() * kMicro;
  if (above == sizes.size()) return us.back() * kMicro * bytes / sizes.back();
  return kMicro * std::lerp(us[above - 1], us[above],
                            (bytes - sizes[above - 1]) / (sizes[above] - sizes[above - 1]));
}

}  // namespace

Reach reach_of(const Cluster& cluster, const Mesh& mesh, int rank, const Route& route,
               int per_node) {
  const int peer = route.peer(mesh, rank);
  const int ranks = route.collective() ? mesh.size(route.axis) : 2;
  const int stride = route.collective() ? mesh.stride(route.axis) : std::abs(peer - rank);
  const int first =
      route.collective() ? mesh.first_in_group(rank, route.axis) : std::min(rank, peer);
  const int last = first + (ranks - 1) * stride;
  const int node_start = rank / per_node * per_node;

  Reach reach{ranks};
  reach.on_node = 1 + (rank - std::max(first, node_start)) / stride +
                  (std::min(last, node_start + per_node - 1) - rank) / stride;
  reach.nodes = std::min(ranks, last / per_node - first / per_node + 1);
  const int64_t per_switch = int64_t{per_node} * cluster.network.nodes_per_switch;
  const auto neighbours = static_cast<int>(per_switch / std::max(stride, per_node));
  reach.nodes_on_switch = first / per_switch == last / per_switch
                              ? reach.nodes
                              : std::clamp(neighbours, 1, reach.nodes - 1);
  return reach;
}

MessageCost message_cost(const Cluster& cluster, Action action, double bytes, const Reach& reach) {
  if (reach.nodes == 1 && !cluster.calibration.message_us.at(kind_of(action)).empty()) {
    const double seconds = measured_seconds(cluster.calibration, action, bytes, reach.ranks);
    return {0, seconds, seconds};
  }
  const double laps = action == Action::AllReduce ? 2 : 1;
  const bool is_direct = kind_of(action) == 0 || action == Action::AllToAll;
  std::vector algorithms{is_direct ? direct(cluster.node, action, bytes, reach)
                                   : ring(laps, bytes, reach)};
  // As in NCCL, the halves of an all-reduce have a tree only with one rank on each node.
  if (!is_direct && reach.nodes > 1 && (action == Action::AllReduce || reach.on_node == 1))
    algorithms.push_back(tree(laps, bytes, reach));

  std::vector<MessageCost> costs;
  const bool chooses = cluster.kind() == DeviceKind::Cuda && (!is_direct || cluster.node.simple_us);
  for (Traffic& traffic : algorithms) {
    if (action == Action::AllReduce) traffic.link_bytes /= cluster.node.all_reduce_gain;
    for (size_t i = 0; i < (chooses ? kProtocols.size() : 1); ++i)
      costs.push_back(cost_of(cluster, traffic, reach, protocol_of(cluster.node, i)));
  }
  if (action == Action::AllReduce && reach.nodes == 1 && cluster.node.switch_gb_per_s > 0) {
    const double seconds = bytes / (cluster.node.switch_gb_per_s * kGiga);
    costs.push_back({costs[0].latency_seconds, seconds, seconds});
  }
  return std::ranges::min(costs, {}, &MessageCost::seconds);
}

double node_bytes_per_second(const Cluster& cluster) {
  const Cluster::Network& network = cluster.network;
  return cluster.required(network.gbit_per_nic, "network.gbit_per_nic") * kGiga / 8 *
         network.nics_per_node * network.efficiency;
}

}  // namespace isotrain
