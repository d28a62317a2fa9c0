#include "sim/run_costs.h"

#include <cmath>

#include "ir/ops/batched.h"
#include "ir/ops/fused_conv.h"

namespace isotrain {

namespace {

/// The uncertainty of what has been measured on the machine itself.
constexpr double kMeasuredUncertainty = 0.1;
/// Assumed: by how much more isotrain's own GPU kernels may be slower. The presets are fitted to
/// other code.
constexpr double kOwnKernels = 1.2;

bool continues(const Instruction& before, const Instruction& next) {
  const auto is_in_line = [](const Route& route) {
    return route.action == Action::Kernel || (route.communicates() && !route.travels());
  };
  return next.waits.empty() && next.route.stream == before.route.stream &&
         is_in_line(before.route) && is_in_line(next.route);
}

}  // namespace

/// What a function's instructions so far have left for the next.
struct RunCosts::Pace {
  /// By how much a library's host is ahead. It waits for the device between two functions.
  double lead_seconds = 0;
  std::optional<double> gradient_seconds;  ///< of the last product, if it was of a gradient
};

RunCosts::RunCosts(const Plan& plan, const Program& program, const Cluster& cluster,
                   const Assumptions& assumptions)
    : plan_(plan),
      program_(program),
      cluster_(cluster),
      assumptions_(assumptions),
      costs_(cluster),
      known_costs_(2 * plan.kernels.size()),
      launches_(plan.kernels.size()) {
  const Cluster::Calibration& calibration = cluster.calibration;
  const double others_busy =
      (std::min(plan.devices(), calibration.ranks) - 1.0) / std::max(calibration.ranks - 1, 1);
  factor_ =
      assumptions.kernel_factor * std::lerp(calibration.alone, 1.0, std::max(others_busy, 0.0));
  if (assumptions.eager) eager_.emplace(plan, cluster, *assumptions.eager);
  if (assumptions.eager && assumptions.eager->library) library_ = &*assumptions.eager->library;
  // A receive that is posted early spins beside the kernels.
  if (!is_cpu() && plan.layout.overlap_p2p && plan.mesh().pp > 1)
    factor_ *= 1 + cluster.device.message_share.value_or(0);
}

/// Each thread takes its kernels in order, as soon as those that they follow have ended. What a GPU
/// runs aside shares the device with the rest, and so takes its turn here.
void RunCosts::append(KernelRun& run, const Instruction& instruction, double seconds,
                      std::vector<double>& threads) const {
  double begin = threads[instruction.thread];
  for (const int index : instruction.follows) {
    if (index >= run.first && plan_.threads() > 1)
      begin = std::max(begin, run.times[index - run.first].second);
  }
  threads[instruction.thread] = begin + seconds;
  run.length_seconds = std::max(run.length_seconds, begin + seconds);
  if (plan_.threads() > 1) run.times.emplace_back(begin, begin + seconds);
}

void RunCosts::add_to_run(KernelRun& run, const Instruction& instruction, const ReachOf& reach_of,
                          Pace& pace, std::vector<double>& threads) {
  double seconds = 0;
  if (!instruction.route.communicates()) {
    const LocalCost cost = local_cost(instruction);
    seconds = cost.seconds * instruction.part.share();
    run.seconds.at(static_cast<size_t>(cost.source)) += seconds;
    append(run, instruction, seconds, threads);
  } else if (!instruction.route.travels() && eager_) {
    const Reach reach = reach_of(instruction.route);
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

const std::vector<KernelRun>& RunCosts::runs_of(int function, const ReachOf& reach_of) {
  const auto [entry, is_new] = runs_.try_emplace(function);
  std::vector<KernelRun>& runs = entry->second;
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
    add_to_run(runs.back(), instructions[i], reach_of, pace, threads);
  }
  return runs;
}

double RunCosts::host_seconds(double us) const {
  return us * kMicro * leaning(cluster_.uncertainty.kernels);
}

double RunCosts::leaning(const Reach& reach) const {
  const bool is_measured = cluster_.calibration.message_ranks > 0;
  if (reach.nodes > 1) return leaning(cluster_.uncertainty.network);
  return leaning(is_measured ? kMeasuredUncertainty : cluster_.uncertainty.links);
}

double RunCosts::leaning(double uncertainty) const {
  return assumptions_.lean == 0 ? 1 : std::pow(1 + uncertainty, assumptions_.lean);
}

double RunCosts::leaning(Source source) const {
  if (source != Source::Roofline || assumptions_.kernel_factor != 1)
    return leaning(kMeasuredUncertainty);
  const bool are_own = assumptions_.lean > 0 && !is_cpu() && !eager_;
  return leaning(cluster_.uncertainty.kernels) * (are_own ? kOwnKernels : 1);
}

LocalCost RunCosts::local_cost(const Instruction& instruction) {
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
double RunCosts::cache_factor(int block) const {
  if (block < 0 || !is_cpu() || cluster_.calibration.per_doubling == 1) return 1;
  const auto grains = static_cast<int>(
      ceil_div(count_of(plan_.grains(program_.batch, 0)), program_.schedule.microbatches));
  const int own = plan_.placement.tp_grains(plan_.placement.modes[block], 0, grains).size();
  return std::pow(cluster_.calibration.per_doubling,
                  std::log2(std::min<int64_t>(ceil_div(own, plan_.threads()), 6)));
}

}  // namespace isotrain
