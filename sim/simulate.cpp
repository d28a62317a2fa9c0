#include "sim/simulate.h"

#include <set>

#include "base/errors.h"
#include "base/text.h"
#include "ir/optim/update_rule.h"

namespace isotrain {

namespace {

int nodes_needed(const Plan& plan, const Cluster& cluster) {
  const auto nodes = static_cast<int>(ceil_div(plan.mesh().ranks(), ranks_per_node(cluster, plan)));
  if (cluster.nodes && nodes > *cluster.nodes) {
    refuse("the layout has {} ranks, and {} has {} of {}; use --nodes {}", plan.mesh().ranks(),
           cluster.name, counted(*cluster.nodes, "node"), counted(cluster.node.devices, "device"),
           nodes);
  }
  return nodes;
}

int64_t longest_reduction(const Plan& plan, int stage) {
  std::set<int> functions;
  for (const FunctionCall& call : plan.programs[0].rank_program({.stage = stage}).calls)
    functions.insert(call.function);
  int64_t longest = 0;
  for (const int function : functions) {
    for (const Instruction& instruction : plan.functions[function].instructions) {
      if (instruction.route.reduces()) longest = std::max(longest, instruction.inputs[0].bytes);
    }
  }
  return longest;
}

MemoryUse memory_of(const Plan& plan, int stage, const Assumptions& assumptions) {
  if (const std::optional<Eager>& eager = assumptions.eager)
    return eager->library ? library_memory(plan, *eager, *eager->library, stage)
                          : eager_memory(plan, *eager);
  MemoryUse use = plan.largest_memory(stage);
  // Sums that travel in another type would be kept in that type too.
  const PageArray& sums = plan.state({.stage = stage}).weights.sums;
  if (assumptions.gradient_bytes > 0) {
    const int64_t narrowed =
        sums.operand.bytes / bytes_of(sums.entry.type) * assumptions.gradient_bytes;
    (sums.on_host ? use.host : use.gradients) += narrowed - sums.operand.bytes;
  }
  return use;
}

/// What a task counts as while it runs.
Part part_of(const Task& task) {
  const IssuedInstruction& issued = task.span.first;
  const Route& route = issued.instruction().route;
  if (route.action != Action::Kernel && route.stream != StreamId::Compute)
    return Part::Communication;
  return issued.call->microbatch < 0 || route.stream == StreamId::Host ? Part::Optimizer
                                                                       : Part::Compute;
}

/// At each moment a rank counts as doing the first of: its device's work, the host's, a transfer.
TimeSplit split_time(const std::vector<Task>& tasks, const StepSimulation& simulation,
                     const Cluster& cluster) {
  const bool is_cpu = cluster.kind() == DeviceKind::Cpu;
  const bool crowded = simulation.folding.ranks_per_node > cluster.node.devices;
  TimeSplit seconds{};
  enum class Layer : uint8_t { Device, Host, Transfer };
  std::vector<std::tuple<double, Layer, int>> changes;
  for (const Task& task : tasks) {
    const Route& route = task.span.first.instruction().route;
    Layer layer = route.stream == StreamId::Host ? Layer::Host : Layer::Transfer;
    if (!route.travels() && (is_cpu || route.stream == StreamId::Compute)) {
      layer = Layer::Device;
      seconds[part_of(task)] += task.work_seconds;
      seconds[Part::Bubble] += task.jitter_seconds;
      seconds[Part::Communication] += task.message_seconds;
      seconds[Part::Input] += task.dispatch_seconds;
      const double slowed = task.span.end - task.span.begin - task.work_seconds -
                            task.jitter_seconds - task.message_seconds - task.dispatch_seconds;
      const Part cause = crowded ? Part::Bubble : Part::Communication;
      seconds[simulation.folding.ranks[0].replicas * count_of(simulation.tasks) > 1
                  ? cause
                  : Part::Input] += std::max(slowed, 0.0);
    }
    changes.emplace_back(task.moves_from, layer, 1);
    changes.emplace_back(task.span.end, layer, -1);
  }
  changes.emplace_back(simulation.busy_until, Layer::Device, 0);
  std::ranges::sort(changes);
  ArrayOver<Layer, 3, int> running{};
  double last = 0;
  for (const auto& [time, layer, change] : changes) {
    const Part waits_for = running[Layer::Transfer] > 0 ? Part::Communication : Part::Bubble;
    if (running[Layer::Device] == 0)
      seconds[running[Layer::Host] > 0 ? Part::Optimizer : waits_for] += time - last;
    running[layer] += change;
    last = time;
  }
  seconds[Part::Input] += simulation.seconds - simulation.busy_until;
  return seconds;
}

Coordinates busiest_rank(const StepSimulation& simulation) {
  std::vector<double> seconds;
  for (const std::vector<Task>& tasks : simulation.tasks) {
    double& sum = seconds.emplace_back();
    for (const Task& task : tasks)
      sum += task.span.first.instruction().route == Route{} ? task.work_seconds : 0;
  }
  return simulation.folding.ranks[std::ranges::max_element(seconds) - seconds.begin()].at;
}

/// Adds a kind of step that makes up `share` of all.
void add_step(Prediction& prediction, const Plan& plan, const Cluster& cluster,
              const StepSimulation& simulation, double share) {
  prediction.step_seconds += share * simulation.seconds;
  for (int rank = 0; rank < count_of(simulation.tasks); ++rank) {
    const Folding::Rank& stands = simulation.folding.ranks[rank];
    const TimeSplit seconds = split_time(simulation.tasks[rank], simulation, cluster);
    for (size_t part = 0; part < seconds.size(); ++part) {
      const double of_all = share * seconds.at(part) * stands.replicas / plan.mesh().ranks();
      prediction.seconds.at(part) += of_all;
      prediction.stages[stands.at.stage].seconds.at(part) += of_all * plan.mesh().pp;
    }
  }
}

/// How long one device would take for a sample at its peak. A recomputation repeats the very op of
/// a forward node, and is not counted.
double seconds_at_peak(const Graph& graph, const Cluster& cluster) {
  double seconds = 0;
  for (const Block& block : graph.blocks) {
    std::set<const Op*> forward;
    const auto count = [&](const Node& node) {
      for (int slice = 0; node.kind == NodeKind::Compute && slice < graph.slices(node); ++slice) {
        const Kernel kernel = graph.kernel(node, slice, 1);
        const double flops = kernel.op->flops(kernel.tiles);
        if (flops == 0) continue;
        const auto [peak, key] = peak_for(kernel);
        seconds += flops / (cluster.required(cluster.device.*peak, key) * 1e12);
      }
    };
    for (const Node& node : block.forward) {
      count(node);
      forward.insert(node.op.get());
    }
    for (const Node& node : block.backward) {
      if (!forward.contains(node.op.get())) count(node);
    }
  }
  return seconds;
}

}  // namespace

Prediction predict_memory(const Plan& plan, const Cluster& cluster,
                          const Assumptions& assumptions) {
  Prediction prediction;
  prediction.nodes = nodes_needed(plan, cluster);
  const Cluster::Device& device = cluster.device;
  prediction.memory_bytes = static_cast<int64_t>(
      cluster.required(device.memory_gib, "device.memory_gib") * 0x1p30 * (1 - device.headroom) *
      cluster.node.devices / ranks_per_node(cluster, plan));
  prediction.devices = std::min(plan.devices(), prediction.nodes * cluster.node.devices);
  const bool on_gpus = cluster.kind() == DeviceKind::Cuda;
  prediction.host_memory_bytes = static_cast<int64_t>(cluster.host.memory_gib * 0x1p30);
  for (int index = 0; index < plan.mesh().pp; ++index) {
    Prediction::Stage& stage = prediction.stages.emplace_back();
    stage.memory = memory_of(plan, index, assumptions);
    stage.overhead_bytes = static_cast<int64_t>(
        device.overhead_mib * 0x1p20 +
        device.reduction_buffers * static_cast<double>(longest_reduction(plan, index)));
    stage.peak_bytes =
        stage.memory.device() + stage.overhead_bytes + (on_gpus ? 0 : stage.memory.host);
    prediction.host_bytes = std::max(
        prediction.host_bytes, (on_gpus ? stage.memory.host : stage.peak_bytes) *
                                   std::min(ranks_per_node(cluster, plan), plan.mesh().ranks()));
    prediction.peak_bytes = std::max(prediction.peak_bytes, stage.peak_bytes);
  }
  return prediction;
}

Prediction simulate(const Plan& plan, const Job& job, const Cluster& cluster,
                    const Assumptions& assumptions) {
  Prediction prediction = predict_memory(plan, cluster, assumptions);
  const Program& program = plan.programs.at(0);
  const UpdateRule rule = UpdateRule::of(job);
  const double refreshes = rule.preconditions() && program.batch.training
                               ? 1.0 / static_cast<double>(rule.refresh_period)
                               : 0;
  prediction.simulation = simulate_step(plan, program, cluster, assumptions);
  const RankProgram& busiest = program.rank_program(busiest_rank(prediction.simulation));
  prediction.work = assumptions.eager
                        ? EagerCosts(plan, cluster, *assumptions.eager).step_work(busiest)
                        : step_work(plan, busiest);
  add_step(prediction, plan, cluster, prediction.simulation, 1 - refreshes);
  if (refreshes > 0) {
    const Program& refresh = plan.program({true, program.batch.grains, true});
    add_step(prediction, plan, cluster, simulate_step(plan, refresh, cluster, assumptions),
             refreshes);
  }
  prediction.images_per_second = program.batch.samples() / prediction.step_seconds;
  prediction.peak_share = prediction.images_per_second *
                          seconds_at_peak(plan.graph(program.batch), cluster) / prediction.devices;
  return prediction;
}

double kernel_factor_for(double images_per_second, const std::shared_ptr<const Network>& network,
                         const Job& job, const Batch& batch, Cluster cluster,
                         const std::optional<Eager>& eager) {
  cluster.node.speeds.clear();
  cluster.host.sample_us = 0;
  cluster.storage.sample_kb = 0;
  Layout layout;
  if (eager) layout.microbatches = count_of(batch.grains);
  Target target = cluster.target();
  if (eager) target.foreign = eager->rules(layout);
  const Plan alone = make_plan(network, job, layout, {batch}, target);
  Assumptions assumptions{.eager = eager};

  // Copies do not scale with the kernels, so the step is linear in the factor but not proportional.
  const double wanted = alone.programs[0].batch.samples() / images_per_second;
  const double at_one = simulate(alone, job, cluster, assumptions).step_seconds;
  const double guess = wanted / at_one;
  assumptions.kernel_factor = guess;
  const double at_guess = simulate(alone, job, cluster, assumptions).step_seconds;
  const double factor = std::abs(at_guess - at_one) < 1e-9 * wanted
                            ? guess
                            : guess + (wanted - at_guess) * (guess - 1) / (at_guess - at_one);
  if (factor <= 0)
    refuse("--single-device-throughput {} is more than the host of {} can upload; lower it",
           images_per_second, cluster.name);
  return factor;
}

}  // namespace isotrain
