#include "sim/step_simulation.h"

#include <cmath>
#include <numbers>

#include "base/errors.h"
#include "config/job.h"
#include "sim/costs/crowding.h"
#include "sim/costs/message_costs.h"
#include "sim/events.h"
#include "sim/run_costs.h"

namespace isotrain {

namespace {

enum class OfRank : uint8_t { Device, LinkOut, LinkIn };
enum class OfNode : uint8_t { NicsOut, NicsIn, Devices, HostCores, PcieIn, PcieOut };
constexpr int kOfRank = 3;
constexpr int kOfNode = 6;

/// Turns the rank programs into activities. A message is one activity for all of its ranks.
class StepSimulator {
 public:
  StepSimulator(const Plan& plan, const Program& program, const Cluster& cluster,
                const Assumptions& assumptions)
      : plan_(plan),
        program_(program),
        cluster_(cluster),
        assumptions_(assumptions),
        costs_(plan, program, cluster, assumptions),
        folding_(fold(plan, program, cluster, assumptions.folds)),
        jitter_(cluster.device.jitter * expected_maximum(plan.devices())) {}

  StepSimulation run() {
    for (rank_ = 0; rank_ < count_of(folding_.ranks); ++rank_) add_rank();
    if (!events_.run(kOfRank * count_of(folding_.ranks) + kOfNode * folding_.node_classes))
      fail("the plan deadlocks");
    for (const std::vector<Issued>& of_rank : issued_) {
      std::vector<Task>& tasks = result_.tasks.emplace_back();
      for (const Issued& issued : of_rank) {
        Task& task = tasks.emplace_back(issued.task);
        task.moves_from = events_[issued.activity].begin;
        task.span.begin = issued.ready < 0 ? task.moves_from : events_[issued.ready].end;
        task.span.end = events_[issued.activity].end;
        for (Span& part : task.parts)
          part = {part.first, std::lerp(task.span.begin, task.span.end, part.begin),
                  std::lerp(task.span.begin, task.span.end, part.end)};
        result_.busy_until = std::max(result_.busy_until, task.span.end);
      }
    }
    result_.seconds = result_.busy_until;
    for (const int loading : loadings_)
      result_.seconds = std::max(result_.seconds, events_[loading].end);
    if (library_ != nullptr) result_.seconds += costs_.host_seconds(library_->step_ms * 1e3);
    result_.folding = folding_;
    return std::move(result_);
  }

 private:
  struct Issued {
    Task task;
    int activity;
    int ready = -1;  ///< for a message: it ends when this rank could start
  };

  /// The latest activity of each stream.
  struct Latest : ByStream<int> {
    Latest() : ByStream<int>{} { fill(-1); }
  };

  const Folding::Rank& own() const { return folding_.ranks[rank_]; }
  int ranks_on_node() const { return std::min(folding_.ranks_per_node, plan_.mesh().ranks()); }
  bool is_cpu() const { return cluster_.kind() == DeviceKind::Cpu; }
  int resource(OfRank which) const { return kOfRank * rank_ + static_cast<int>(which); }
  int resource(OfNode which) const {
    return kOfRank * count_of(folding_.ranks) + kOfNode * own().node_class +
           static_cast<int>(which);
  }

  void add_rank() {
    const RankProgram& rank_program = program_.rank_program(own().at);
    if (is_cpu() && ranks_on_node() > cluster_.node.devices) {
      events_.slow_by(resource(OfNode::Devices),
                      [cores = cluster_.node.devices, ranks = ranks_on_node()](double load) {
                        return crowded_slowdown(load * cores, ranks, cores);
                      });
    }
    issued_.emplace_back();
    sent_.clear();
    streams_ = {};
    calls_.assign(rank_program.calls.size(), {});
    gate_ = -1;
    for (int call = 0; call < count_of(rank_program.calls); ++call) {
      const Function& function = plan_.functions[rank_program.calls[call].function];
      instructions_.assign(function.instructions.size(), -1);
      for (const KernelRun& run :
           costs_.runs_of(rank_program.calls[call].function,
                          std::bind_front(&StepSimulator::reach_from_here, this)))
        issue({call, run.first, &rank_program.calls[call], &function}, run);
    }
    add_loading(rank_program);
    if (!eager_ || !assumptions_.eager || library_ != nullptr) return;
    // PyTorch's host runs ahead of the device, if it can.
    const auto launches = static_cast<double>(eager_->step_work(rank_program).launches);
    loadings_.push_back(
        events_.add({costs_.host_seconds(launches * assumptions_.eager->dispatch_us)}));
  }

  Reach reach_from_here(const Route& route) const {
    return reach_of(cluster_, plan_.mesh(), plan_.mesh().rank(own().at), route,
                    folding_.ranks_per_node);
  }

  void issue(const IssuedInstruction& issued, const KernelRun& run) {
    const Route& route = issued.instruction().route;
    const Issued& added =
        issued_.back().emplace_back(route.travels() ? add_message(issued) : add_work(issued, run));
    streams_[route.stream] = calls_[issued.call_index][route.stream] = instructions_[run.last] =
        added.activity;
  }

  /// A CPU issues in order and computes as it does, so whatever holds up one instruction holds up
  /// all after it.
  void follow_waits(const IssuedInstruction& issued, int activity) {
    const StreamId stream = issued.instruction().route.stream;
    for (const int index : issued.instruction().waits)
      events_.order(instructions_[index], activity);
    for (const CallWait& wait : issued.call->waits) {
      if (wait.waiter == stream && calls_[issued.call_index][stream] < 0)
        events_.order(calls_[wait.call][wait.stream], activity);
    }
    if (is_cpu()) events_.order(std::exchange(gate_, activity), activity);
  }

  void occupy_device(Events::Activity& activity, double seconds, double threads = 1) const {
    activity.demands.push_back({resource(OfRank::Device), seconds});
    if (is_cpu() || cluster_.node.shared)
      activity.demands.push_back(
          {resource(OfNode::Devices), threads * seconds * own().on_node / cluster_.node.devices});
  }

  void occupy_pcie(Events::Activity& copy, StreamId stream) const {
    if (cluster_.node.devices_per_pcie_switch == 1) return;
    const auto switches =
        static_cast<double>(ceil_div(ranks_on_node(), cluster_.node.devices_per_pcie_switch));
    copy.demands.push_back({resource(stream == StreamId::Upload ? OfNode::PcieIn : OfNode::PcieOut),
                            copy.moving_seconds * own().on_node / switches});
  }

  Issued add_work(const IssuedInstruction& issued, const KernelRun& run) {
    Task task{{issued}, 0, run.length_seconds / own().speed};
    double work = 0;
    for (size_t source = 0; source < run.seconds.size(); ++source) {
      work += run.seconds.at(source);
      result_.work_by_source.at(source) += run.seconds.at(source) * own().replicas;
    }
    const StreamId stream = issued.instruction().route.stream;
    const bool on_device = is_cpu() || stream == StreamId::Compute;
    task.jitter_seconds = on_device ? task.work_seconds * jitter_ : 0;
    task.message_seconds = run.message_seconds;
    task.dispatch_seconds = run.dispatch_seconds / own().speed;
    const double busy_seconds = task.work_seconds + task.jitter_seconds;
    Events::Activity activity{0, busy_seconds + task.message_seconds + task.dispatch_seconds};
    if (on_device && work > 0) occupy_device(activity, busy_seconds, work / run.length_seconds);
    if (!on_device && stream != StreamId::Host) occupy_pcie(activity, stream);
    for (IssuedInstruction part = issued;
         assumptions_.each_instruction && part.index < issued.index + count_of(run.times);
         ++part.index) {
      const auto [begin, end] = run.times[part.index - issued.index];
      task.parts.push_back({part, begin / run.length_seconds, end / run.length_seconds});
    }
    const int number = events_.add(std::move(activity));
    follow_waits(issued, number);
    events_.order(streams_[stream], number);
    return {task, number};
  }

  double wire_bytes(const Instruction& instruction) const {
    int64_t longest = 0;
    instruction.for_each_operand(
        [&](const Operand& operand, bool, bool) { longest = std::max(longest, operand.bytes); });
    const bool narrowed = assumptions_.gradient_bytes > 0 && library_ == nullptr &&
                          instruction.route.reduces() && instruction.route.axis != Axis::World;
    return static_cast<double>(
        narrowed ? longest / bytes_of(instruction.type) * assumptions_.gradient_bytes : longest);
  }

  /// Messages match in order, within a group and a stream or within a pair and a channel.
  int message_for(const Route& route) {
    const int peer = route.peer(folding_.mesh, rank_);
    const bool receives = route.action == Action::Receive;
    const Channel channel =
        route.collective()
            ? Channel{folding_.mesh.first_in_group(rank_, route.axis),
                      -1 - static_cast<int>(route.axis), static_cast<int>(route.stream)}
            : Channel{receives ? peer : rank_, receives ? rank_ : peer, route.channel()};
    std::vector<int>& messages = messages_[channel];
    const size_t place = sent_[channel]++;
    if (place == messages.size()) messages.push_back(events_.add({}));
    return messages[place];
  }

  /// For how long a message has the device. A CPU rank copies its messages itself, but a network
  /// takes them from its buffers while it computes.
  double device_seconds(const MessageCost& cost, const Route& route) const {
    const double rate = cluster_.network.core_gb_per_s * kGiga;
    if (!is_cpu() || rate == 0 || cost.network_bytes == 0)
      return cluster_.device.message_share.value_or(is_cpu() ? 1 : 0) * cost.moving_seconds;
    return std::min(cost.moving_seconds,
                    cost.link_seconds + (route.collective() ? 2 : 1) * cost.network_bytes / rate);
  }

  Issued add_message(const IssuedInstruction& issued) {
    const Route& route = issued.instruction().route;
    const int posted = events_.add({});
    follow_waits(issued, posted);
    int ready = posted;
    if (is_cpu()) {  // it may be posted behind another without holding up the rank
      ready = events_.add({});
      events_.order(posted, ready);
    }
    events_.order(streams_[route.stream], ready);
    const int number = message_for(route);
    events_.order(ready, number);

    Reach reach = reach_from_here(route);
    Action action = route.action;
    double bytes = wire_bytes(issued.instruction());
    if (eager_) eager_->replace(issued.instruction(), action, bytes, reach);
    MessageCost cost = message_cost(cluster_, action, bytes, reach);
    cost.scale(costs_.leaning(reach));
    // A TP rank needs the result at once, and so yields its core. Others go on computing.
    if (route.axis != Axis::Tensor) cost.latency_seconds += turn_seconds(cluster_, ranks_on_node());
    if (library_ != nullptr && !route.collective())
      cost.latency_seconds += costs_.host_seconds(library_->transfer_us);
    Events::Activity& message = events_[number];
    message.latency_seconds = std::max(message.latency_seconds, cost.latency_seconds);
    message.moving_seconds = std::max(message.moving_seconds, cost.moving_seconds);
    const auto occupy = [&](OfRank link, OfNode nics) {
      if (cost.link_seconds > 0) message.demands.push_back({resource(link), cost.link_seconds});
      if (cost.nic_seconds > 0)
        message.demands.push_back({resource(nics), cost.nic_seconds * own().on_node});
    };
    if (route.action != Action::Receive) occupy(OfRank::LinkOut, OfNode::NicsOut);
    if (route.action != Action::Send) occupy(OfRank::LinkIn, OfNode::NicsIn);
    if (const double seconds = device_seconds(cost, route); seconds > 0)
      occupy_device(message, seconds);
    if (cost.nic_seconds > 0 && cluster_.network.burst_kb > 0)
      events_.save_up(resource(OfNode::NicsOut),
                      cluster_.network.burst_kb * 1e3 / node_bytes_per_second(cluster_));
    return {{{issued}}, number, ready};
  }

  /// Threads prepare the next step's samples during this one.
  void add_loading(const RankProgram& rank_program) {
    int64_t samples = 0;
    const std::span<const int> grains = plan_.grains(program_.batch, own().at.dp_rank);
    for (const FunctionCall& call : rank_program.calls) {
      for (const Port& port : plan_.functions[call.function].ports)
        samples += port.input == 0 ? grains[call.first_grain + port.grain] : 0;
    }
    if (rank_ == 0 && cluster_.storage.sample_kb > 0) {
      loadings_.push_back(events_.add(
          {program_.batch.samples() * cluster_.storage.sample_kb * 1e-6 /
           cluster_.required(cluster_.storage.read_gb_per_s, "storage.read_gb_per_s")}));
    }
    const double seconds =
        static_cast<double>(samples) * cluster_.host.sample_us * 1e-6 / own().speed;
    if (seconds == 0) return;
    const double cores =
        is_cpu() ? cluster_.node.devices : cluster_.required(cluster_.host.cores, "host.cores");
    const double threads = std::min<double>(
        cores, assumptions_.loader_threads.value_or(is_cpu() ? 1 : kUsualLoaderThreads));
    loadings_.push_back(events_.add({0,
                                     seconds / threads,
                                     {{resource(is_cpu() ? OfNode::Devices : OfNode::HostCores),
                                       seconds * own().on_node / cores}}}));
  }

  using Channel = std::tuple<int, int, int>;

  const Plan& plan_;
  const Program& program_;
  const Cluster& cluster_;
  const Assumptions& assumptions_;
  RunCosts costs_;
  const std::optional<EagerCosts>& eager_ = costs_.eager();
  const Library* library_ = costs_.library();
  Folding folding_;
  double jitter_;
  Events events_;
  std::map<Channel, std::vector<int>> messages_;
  std::vector<std::vector<Issued>> issued_;
  std::vector<int> loadings_;
  StepSimulation result_;

  // Of the rank that is being added.
  int rank_ = 0;
  int gate_ = -1;
  Latest streams_;
  std::vector<Latest> calls_;
  std::vector<int> instructions_;
  std::map<Channel, size_t> sent_;
};

}  // namespace

double expected_maximum(int count) {
  constexpr double kStep = 0.01;
  double mean = 0;
  for (int i = 0; count > 1 && i < 800; ++i) {
    const double below = std::erfc(-(i + 0.5) * kStep / std::numbers::sqrt2) / 2;
    mean += kStep * (1 - std::pow(below, count) - std::pow(1 - below, count));
  }
  return mean;
}

StepSimulation simulate_step(const Plan& plan, const Program& program, const Cluster& cluster,
                             const Assumptions& assumptions) {
  return StepSimulator(plan, program, cluster, assumptions).run();
}

}  // namespace isotrain
