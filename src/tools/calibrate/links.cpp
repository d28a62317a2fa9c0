#include "base/clock.h"
#include "base/process.h"
#include "base/statistics.h"
#include "comm/agreement.h"
#include "ir/optim/step_ops.h"
#include "sim/costs/message_costs.h"
#include "tools/calibrate/probes.h"

namespace isotrain {

namespace {

constexpr std::array kActions{Action::Send, Action::AllReduce, Action::ReduceScatter,
                              Action::AllGather, Action::AllToAll};

/// Messages take turns in a buffer of this many of the longest, as buckets do.
constexpr int kTurns = 4;

/// The TP ranks are the ranks of a node, and the stages are the nodes. TP ranks send in pairs.
std::optional<Route> route_of(Action action, Axis axis, const Mesh& mesh, int rank) {
  const int index = mesh.index_in_group(rank, axis);
  if (mesh.size(axis) == 1) return std::nullopt;
  if (action != Action::Send) return Route{action, StreamId::Collective, axis};
  if (index % 2 == 1) return Route{Action::Receive, StreamId::ActivationsIn, axis, -1};
  if (index + 1 == mesh.size(axis)) return std::nullopt;
  return Route{Action::Send, StreamId::ActivationsOut, axis, 1};
}

/// It is never run. A communicator learns from it whom it will talk to, and how much.
Plan plan_of_messages(const Mesh& mesh, DeviceKind device, int64_t longest) {
  Plan plan{nullptr, {}, device, {mesh, {}}};
  Program& program = plan.programs.emplace_back(Program{{}, {}, {}, {0}, {0}, mesh, {}});
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    Function& function = plan.functions.emplace_back();
    const auto add = [&](Action action, Axis axis) {
      if (const auto route = route_of(action, axis, mesh, rank))
        function.instructions.push_back(
            {*route, {{0, 0, longest}}, {{0, 0, longest}}, -1, DType::I64});
    };
    for (const Action action : kActions) add(action, Axis::Tensor);
    add(Action::AllGather, Axis::Pipeline);
    program.rank_programs.push_back({{FunctionCall{rank}}});
  }
  return plan;
}

class Links {
 public:
  Links(const Plan& plan, Backend& backend, Transport& transport, TransportChoice choice,
        int64_t longest)
      : mesh_(plan.mesh()),
        rank_(transport.local_ranks().begin),
        transport_(transport),
        context_(plan, backend, transport, choice),
        stream_(backend.open_stream()),
        bytes_(kTurns * longest) {
    together(transport, [&] { buffer_ = backend.allocate_device(bytes_); });
    clear(next(bytes_));
  }

  /// The median, on the slowest rank.
  double seconds(Action action, Axis axis, int64_t bytes) {
    const std::optional<Route> route = route_of(action, axis, mesh_, rank_);
    const int64_t repeats = std::clamp<int64_t>(bytes_ / bytes, 5, 25);
    std::vector<double> times;
    for (int64_t i = 0; i <= repeats; ++i) {
      times.push_back(route ? exchange(*route, bytes) : 0);
    }
    times.erase(times.begin());
    return std::ranges::max(from_all(transport_, median(times)));
  }

 private:
  std::span<std::byte> next(int64_t bytes) {
    if (used_ + bytes > bytes_) used_ = 0;
    return {buffer_.get() + std::exchange(used_, used_ + bytes), static_cast<size_t>(bytes)};
  }

  void clear(std::span<std::byte> memory) {
    const Launch launch =
        context_.backend().compile({make_op<Clear>(), {{}, {flat(std::ssize(memory), DType::U8)}}});
    stream_->run({&launch, {}, {memory.data()}});
    stream_->drain();
  }

  /// As in a plan, the input has just been written, and the message is in place if it can be.
  /// Returns its time.
  double exchange(const Route& route, int64_t bytes) {
    const std::span<std::byte> all = next(bytes);
    const size_t share = all.size() / mesh_.size(route.axis);
    const std::span<std::byte> own =
        all.subspan(share * mesh_.index_in_group(rank_, route.axis), share);
    Payload message{route, DType::I64, all, all};
    if (route.action == Action::Send) message.output = {};
    if (route.action == Action::Receive) message.input = {};
    if (route.action == Action::ReduceScatter) message.output = own;
    if (route.action == Action::AllGather) message.input = own;
    if (route.action == Action::AllToAll) message.output = next(bytes);
    clear(route.action == Action::Receive ? all : message.input);
    const Watchdog::Wait wait(transport_.watchdog(), [] { return "for a message that it times"; });
    const Stopwatch stopwatch;
    Communicator& communicator = context_.communicator(rank_);
    communicator.post({message, stream_.get(), {}});
    while (!communicator.delivered(route.stream)) transport_.idle();
    stream_->drain();
    return stopwatch.seconds();
  }

  Mesh mesh_;
  int rank_;
  Transport& transport_;
  DeviceContext context_;
  std::unique_ptr<Stream> stream_;
  int64_t bytes_;
  Allocation buffer_;
  int64_t used_ = 0;
};

void probe_network(Links& links, const Mesh& mesh, int64_t longest, Cluster& cluster) {
  const double hops = mesh.pp - 1;
  const double latency = links.seconds(Action::AllGather, Axis::Pipeline, kTileAlignment * mesh.pp);
  const double seconds = links.seconds(Action::AllGather, Axis::Pipeline, longest);
  cluster.network.latency_us = rounded(latency / hops * 1e6);
  cluster.network.gbit_per_nic =
      rounded(8e-9 * static_cast<double>(longest) * mesh.tp * hops / mesh.pp / seconds);
}

}  // namespace

void probe_links(Backend& backend, Transport& transport, const Machines& machines,
                 TransportChoice choice, Cluster& cluster) {
  const bool is_cpu = backend.kind() == DeviceKind::Cpu;
  const Mesh mesh{1, machines.ranks_per_node, machines.nodes};
  const int64_t unit = kTileAlignment * mesh.ranks();
  const int64_t longest =
      round_up(is_cpu || machines.busy_per_node < mesh.tp ? 16 << 20 : 256 << 20, unit);
  const Plan plan = plan_of_messages(mesh, backend.kind(), longest);
  const int64_t before = backend.measured_peak_bytes();
  Links links(plan, backend, transport, choice, longest);
  if (!is_cpu && machines.busy_per_node == mesh.tp) {  // NCCL's buffers
    cluster.device.overhead_mib += rounded(
        std::max(static_cast<double>(backend.measured_peak_bytes() - before - kTurns * longest),
                 0.0) /
        0x1p20);
  }
  if (mesh.pp > 1) probe_network(links, mesh, longest, cluster);
  if (mesh.tp == 1) return;

  // A reduction receives into a buffer of its own.
  const bool can_tell = is_cpu && reset_peak_resident_bytes();
  const int64_t without = backend.measured_peak_bytes();
  links.seconds(Action::ReduceScatter, Axis::Tensor, longest);
  const double buffers =
      static_cast<double>(backend.measured_peak_bytes() - without) / static_cast<double>(longest);
  cluster.device.reduction_buffers =
      rounded(std::ranges::max(from_all(transport, can_tell ? std::max(buffers, 0.0) : 0)));

  Cluster::Calibration& table = cluster.calibration;
  table.message_ranks = mesh.tp;
  // Where ranks share devices, a simulation slows their messages for that by itself.
  const double own_share = 1.0 * machines.busy_per_node / mesh.tp;
  for (int64_t bytes = unit; bytes <= longest; bytes *= bytes < (128 << 10) ? 4 : 2) {
    table.message_bytes.push_back(static_cast<double>(bytes));
    for (const Action action : kActions)
      table.message_us.at(kind_of(action))
          .push_back(rounded(1e6 * own_share * links.seconds(action, Axis::Tensor, bytes)));
  }
  // For the groups that leave a node.
  const std::vector<double>& sends = table.message_us[0];
  cluster.node.link_latency_us = sends.front();
  cluster.node.link_gb_per_s = rounded(table.message_bytes.back() / sends.back() / 1e3);
}

}  // namespace isotrain
