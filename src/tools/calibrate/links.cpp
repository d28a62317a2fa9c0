#include <ctime>
#include <thread>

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
constexpr int kNetworkRepeats = 5;
constexpr Route kBetweenNodes{Action::AllGather, StreamId::Collective, Axis::Pipeline};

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

  /// The same for an exchange between the nodes, after the network has been idle for a while.
  double seconds_after(std::chrono::duration<double> pause, int64_t bytes) {
    std::vector<double> times(kNetworkRepeats);
    for (double& time : times) {
      std::this_thread::sleep_for(pause);
      exchange(kBetweenNodes, kTileAlignment * mesh_.pp);  // all start together
      time = exchange(kBetweenNodes, bytes);
    }
    return std::ranges::max(from_all(transport_, median(times)));
  }

  /// What such an exchange takes of the core of a rank that looks after it only now and then.
  double core_seconds(int64_t bytes, std::chrono::duration<double> between_looks) {
    std::vector<double> times(kNetworkRepeats);
    for (double& time : times) {
      const std::clock_t before = std::clock();
      exchange(kBetweenNodes, bytes, between_looks);
      time = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
    }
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
  double exchange(const Route& route, int64_t bytes,
                  std::chrono::duration<double> between_looks = {}) {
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
    while (!communicator.delivered(route.stream)) {
      std::this_thread::sleep_for(between_looks);
      transport_.idle();
    }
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

/// Two sizes tell the rate from what a shaped link lets through at once after a pause.
void probe_network(Links& links, const Mesh& mesh, int64_t longest, bool is_cpu, Cluster& cluster) {
  using Seconds = std::chrono::duration<double>;
  constexpr double kLongEnoughSeconds = 0.2;
  const int64_t unit = kTileAlignment * mesh.ranks();
  const double hops = mesh.pp - 1;
  const auto sent = [&](int64_t bytes) {
    return static_cast<double>(bytes) * mesh.tp * hops / mesh.pp;
  };
  const double latency = links.seconds(Action::AllGather, Axis::Pipeline, kTileAlignment * mesh.pp);
  const int64_t shorter = round_up(longest / 16, unit);
  const Seconds pause(links.seconds_after({}, shorter));
  const int64_t longer = pause.count() * 4 < kLongEnoughSeconds / 2 ? longest : 4 * shorter;
  const double short_seconds = links.seconds_after(pause, shorter) - latency;
  const double long_seconds = links.seconds_after(pause, longer) - latency;
  const double mean_rate = sent(longer) / long_seconds;
  const double rate =
      long_seconds > short_seconds
          ? std::min(mean_rate, (sent(longer) - sent(shorter)) / (long_seconds - short_seconds))
          : mean_rate;
  Cluster::Network& network = cluster.network;
  network.latency_us = rounded(latency / hops * 1e6);
  network.gbit_per_nic = rounded(8 * rate / kGiga);
  network.burst_kb = rounded((mean_rate - rate) * long_seconds / 1e3);
  if (is_cpu)
    network.core_gb_per_s =
        rounded(2 * sent(shorter) / mesh.tp / links.core_seconds(shorter, pause / 8) / kGiga);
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
  if (mesh.pp > 1) probe_network(links, mesh, longest, is_cpu, cluster);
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
