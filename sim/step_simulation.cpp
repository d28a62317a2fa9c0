#include "sim/step_simulation.h"

#include <cmath>
#include <numbers>

#include "base/errors.h"
#include "config/job.h"
#include "ir/ops/batched.h"
#include "ir/ops/fused_conv.h"
#include "sim/costs/crowding.h"
#include "sim/costs/message_costs.h"
#include "sim/events.h"

namespace isotrain {

namespace {

enum class OfRank : uint8_t { Device, LinkOut, LinkIn };
enum class OfNode : uint8_t { NicsOut, NicsIn, Devices, HostCores, PcieIn, PcieOut };
constexpr int kOfRank = 3;
constexpr int kOfNode = 6;

/// The uncertainty of what has been measured on the machine itself.
constexpr double kMeasuredUncertainty = 0.1;
/// Assumed: by how much more isotrain's own GPU kernels may be slower, as they have not been timed.
constexpr double kUntimedKernels = 1.2;

/// Turns the rank programs into activities. A message is one activity for all of its ranks.
class StepSimulator {
 public:
  StepSimulator(const Plan& plan, const Program& program, const Cluster& cluster,
                const Assumptions& assumptions)
      : plan_(plan),
        program_(program),
        cluster_(cluster),
        assumptions_(assumptions),
        costs_(cluster),
        folding_(fold(plan, program, cluster, assumptions.folds)),
        known_costs_(2 * plan.kernels.size()),
        launches_(plan.kernels.size()) {
    const Cluster::Calibration& calibration = cluster.calibration;
    const double others_busy =
        (std::min(plan.devices(), calibration.ranks) - 1.0) / std::max(calibration.ranks - 1, 1);
    factor_ =
        assumptions.kernel_factor * std::lerp(calibration.alone, 1.0, std::max(others_busy, 0.0));
    jitter_ = cluster.device.jitter * expected_maximum(plan.devices());
    if (assumptions.eager) eager_.emplace(plan, cluster, *assumptions.eager);
    if (assumptions.eager && assumptions.eager->library) library_ = &*assumptions.eager->library;
    // A receive that is posted early spins beside the kernels.
    if (!is_cpu() && plan.layout.overlap_p2p && plan.mesh().pp > 1)
      factor_ *= 1 + cluster.device.message_share.value_or(0);
  }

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
    if (library_ != nullptr) result_.seconds += host_seconds(library_->step_ms * 1e3);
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
      for (const Run& run : runs_of(rank_program.calls[call].function))
        issue({call, run.first, &rank_program.calls[call], &function}, run);
    }
    add_loading(rank_program);
    if (!eager_ || !assumptions_.eager || library_ != nullptr) return;
    // PyTorch's host runs ahead of the device, if it can.
    const auto launches = static_cast<double>(eager_->step_work(rank_program).launches);
    loadings_.push_back(events_.add({host_seconds(launches * assumptions_.eager->dispatch_us)}));
  }

  /// Instructions that follow each other on one stream, with no wait in between.
  struct Run {
    int first, last;
    std::array<double, kSourceNames.size()> seconds{};
    double length_seconds = 0;  ///< less than their sum, where threads share them
    std::vector<std::pair<double, double>> times = {};  ///< then, when each begins and ends
    double message_seconds = 0, dispatch_seconds = 0;   ///< as in `Task`, and beside its length
  };

  /// Each thread takes its kernels in order, as soon as those that they follow have ended.
  void append(Run& run, const Instruction& instruction, double seconds,
              std::vector<double>& threads) const {
    double begin = threads[instruction.thread];
    for (const int index : instruction.follows) {
      if (index >= run.first) begin = std::max(begin, run.times[index - run.first].second);
    }
    threads[instruction.thread] = begin + seconds;
    run.length_seconds = std::max(run.length_seconds, begin + seconds);
    if (plan_.threads() > 1) run.times.emplace_back(begin, begin + seconds);
  }

  static bool continues(const Instruction& before, const Instruction& next) {
    const auto is_in_line = [](const Route& route) {
      return route.action == Action::Kernel || (route.communicates() && !route.travels());
    };
    return next.waits.empty() && next.route.stream == before.route.stream &&
           is_in_line(before.route) && is_in_line(next.route);
  }

  /// What a function's instructions so far have left for the next.
  struct Pace {
    /// By how much a library's host is ahead. It waits for the device between two functions.
    double lead_seconds = 0;
    std::optional<double> gradient_seconds;  ///< of the last product, if it was of a gradient
  };

  void add_to_run(Run& run, const Instruction& instruction, Pace& pace,
                  std::vector<double>& threads) {
    double seconds = 0;
    if (!instruction.route.communicates()) {
      const LocalCost cost = local_cost(instruction);
      seconds = cost.seconds / instruction.part.count;
      run.seconds.at(static_cast<size_t>(cost.source)) += seconds;
      append(run, instruction, seconds, threads);
    } else if (!instruction.route.travels() && eager_) {
      const Reach reach = reach_from_here(instruction.route);
      seconds = leaning(reach) * eager_->exposed_seconds(instruction, reach, pace.gradient_seconds);
      run.message_seconds += seconds;
    }
    if (library_ == nullptr) return;
    const int64_t launches = instruction.kernel < 0 ? 0 : launches_[instruction.kernel];
    pace.lead_seconds -= host_seconds(instruction.route.collective()
                                          ? library_->collective_us
                                          : library_->dispatch_us * static_cast<double>(launches));
    if (!instruction.route.travels())
      run.dispatch_seconds -=
          std::min(std::exchange(pace.lead_seconds, std::max(pace.lead_seconds, 0.0)), 0.0);
    pace.lead_seconds += seconds;
    if (instruction.kernel < 0) return;
    if (const Conv* conv = conv_of(tile_of(plan_.kernels[instruction.kernel]).op.get()))
      pace.gradient_seconds =
          conv->pass == Conv::Pass::Forward ? std::nullopt : std::optional(seconds);
  }

  /// The collectives among them take another time on a stage that lies across other nodes, and no
  /// two stages share a function.
  const std::vector<Run>& runs_of(int function) {
    const auto [entry, is_new] = runs_.try_emplace(function);
    std::vector<Run>& runs = entry->second;
    if (!is_new) return runs;
    const std::vector<Instruction>& instructions = plan_.functions[function].instructions;
    std::vector<double> threads;
    std::vector<bool> awaited(instructions.size());
    for (const Instruction& instruction : instructions) {
      for (const int index : instruction.waits) awaited[index] = true;
    }
    Pace pace;
    for (int i = 0; i < count_of(instructions); ++i) {
      const bool goes_on = (!assumptions_.each_instruction || plan_.threads() > 1) && i > 0 &&
                           !awaited[i - 1] && continues(instructions[i - 1], instructions[i]);
      if (!goes_on) {
        runs.push_back({i, i});
        threads.assign(plan_.threads(), 0);
      }
      runs.back().last = i;
      add_to_run(runs.back(), instructions[i], pace, threads);
    }
    return runs;
  }

  double host_seconds(double us) const {
    return us * kMicro * leaning(cluster_.uncertainty.kernels);
  }

  Reach reach_from_here(const Route& route) const {
    return reach_of(cluster_, plan_.mesh(), plan_.mesh().rank(own().at), route,
                    folding_.ranks_per_node);
  }

  double leaning(const Reach& reach) const {
    const bool is_measured = cluster_.calibration.message_ranks > 0;
    if (reach.nodes > 1) return leaning(cluster_.uncertainty.network);
    return leaning(is_measured ? kMeasuredUncertainty : cluster_.uncertainty.links);
  }

  double leaning(double uncertainty) const {
    return assumptions_.lean == 0 ? 1 : std::pow(1 + uncertainty, assumptions_.lean);
  }

  double leaning(Source source) const {
    if (source != Source::Roofline || assumptions_.kernel_factor != 1)
      return leaning(kMeasuredUncertainty);
    const bool untimed = assumptions_.lean > 0 && !is_cpu() && !eager_;
    return leaning(cluster_.uncertainty.kernels) * (untimed ? kUntimedKernels : 1);
  }

  LocalCost local_cost(const Instruction& instruction) {
    if (instruction.route.action == Action::Copy) {
      // PyTorch's loader has the next batch on the device in time.
      return costs_.of_copy(instruction.route.stream, eager_ ? 0 : instruction.inputs[0].bytes);
    }
    const bool on_host = instruction.route.stream == StreamId::Host;
    std::optional<LocalCost>& cost = known_costs_[2 * instruction.kernel + (on_host ? 1 : 0)];
    if (!cost) {
      const Kernel& kernel = plan_.kernels[instruction.kernel];
      const EagerWork foreign = eager_ ? eager_->of(kernel) : EagerWork();
      launches_[instruction.kernel] = foreign.work.launches;
      cost = eager_ ? LocalCost{foreign.seconds} : costs_.of(kernel, on_host);
      cost->seconds *= factor_ * leaning(cost->source);
    }
    return {cost->seconds * cache_factor(instruction.block), cost->source};
  }

  /// With more grains in a microbatch, activations leave the caches between two kernels, and
  /// weights stay in them. By six grains both have run their course.
  double cache_factor(int block) const {
    if (block < 0 || !is_cpu() || cluster_.calibration.per_doubling == 1) return 1;
    const auto grains = static_cast<int>(
        ceil_div(count_of(plan_.grains(program_.batch, 0)), program_.schedule.microbatches));
    const int own = plan_.placement.tp_grains(plan_.placement.modes[block], 0, grains).size();
    return std::pow(cluster_.calibration.per_doubling,
                    std::log2(std::min<int64_t>(ceil_div(own, plan_.threads()), 6)));
  }

  void issue(const IssuedInstruction& issued, const Run& run) {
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

  Issued add_work(const IssuedInstruction& issued, const Run& run) {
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
    cost.scale(leaning(reach));
    // A TP rank needs the result at once, and so yields its core. Others go on computing.
    if (route.axis != Axis::Tensor) cost.latency_seconds += turn_seconds(cluster_, ranks_on_node());
    if (library_ != nullptr && !route.collective())
      cost.latency_seconds += host_seconds(library_->transfer_us);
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
  KernelCosts costs_;
  std::optional<EagerCosts> eager_;
  const Library* library_ = nullptr;
  Folding folding_;
  double factor_ = 1;
  double jitter_ = 0;
  std::vector<std::optional<LocalCost>> known_costs_;
  std::vector<int64_t> launches_;  ///< PyTorch's, for each kernel whose cost is known
  std::map<int, std::vector<Run>> runs_;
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
