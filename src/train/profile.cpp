#include "train/profile.h"

#include <fmt/format.h>

#include "base/process.h"
#include "base/text.h"
#include "compiler/print.h"
#include "ir/ops/batched.h"

namespace isotrain {

namespace {

constexpr size_t kMostRows = 24;
constexpr size_t kMostKernels = 12;

/// A CPU runs the kernels and copies of all streams itself.
bool is_work(const Plan& plan, const Span& span) {
  const Route& route = span.first.instruction().route;
  return !route.communicates() &&
         (plan.device == DeviceKind::Cpu || route.stream == StreamId::Compute);
}

/// What is accumulated into is both read and written.
double moved_bytes(const Instruction& instruction, const Kernel* kernel) {
  if (kernel == nullptr) return 2 * static_cast<double>(instruction.inputs[0].bytes);
  int64_t bytes = kernel->op->touched_bytes(kernel->tiles);
  for (size_t i = 0; i < instruction.outputs.size(); ++i)
    bytes += instruction.outputs[i].accumulates ? kernel->tiles.outputs[i].bytes() : 0;
  return static_cast<double>(bytes);
}

}  // namespace

void Profile::add(const Executor& executor, double seconds) {
  const Plan& plan = executor.plan();
  const std::vector<Span> spans = executor.ranks().front().spans();
  on_cpu_ = plan.device == DeviceKind::Cpu;
  has_threads_ = plan.threads() > 1;
  ++steps_;
  seconds_ += seconds;
  for (const Span& span : spans) {
    if (!is_work(plan, span)) continue;
    const Instruction& instruction = span.first.instruction();
    const Kernel* kernel = instruction.kernel < 0 ? nullptr : &plan.kernels[instruction.kernel];
    const double bytes = moved_bytes(instruction, kernel);
    const double multiplied = kernel != nullptr && on_cpu_ ? cpu::multiplied_flops(*kernel) : 0;
    const double share = instruction.part.share();
    const auto count = [&](Entry& entry) {
      entry.seconds += span.end - span.begin;
      entry.calls += share;
      entry.flops += kernel != nullptr ? share * kernel->op->flops(kernel->tiles) : 0;
      entry.bytes += share * bytes;
      entry.work[{multiplied, bytes}] += share;
    };
    count(ops_[name_of(plan, instruction)]);
    if (kernel == nullptr) continue;
    const Batched* batched = as_batched(*kernel);
    count(kernels_[batched != nullptr ? batched->describe_tile() : kernel->describe()]);
  }
  add_waits(plan, spans, seconds);
  waits_["input"].seconds += executor.input_wait_seconds();
  waits_["the host, between steps"].seconds +=
      std::max(seconds - executor.input_wait_seconds(), 0.0);
}

/// A gap in the work belongs to whatever else is under way and ends first. Takes the step's span
/// from `seconds`.
void Profile::add_waits(const Plan& plan, std::vector<Span> spans, double& seconds) {
  std::ranges::sort(spans, {}, &Span::begin);
  std::multimap<double, const Span*> under_way;
  double now = 0;
  double unused = 0;  // by some threads, while others work
  const auto idle_until = [&](double time) {
    while (now < time) {
      under_way.erase(under_way.begin(), under_way.upper_bound(now));
      const double until = under_way.empty() ? time : std::min(time, under_way.begin()->first);
      waits_[under_way.empty() ? "the interpreter"
                               : name_of(plan, under_way.begin()->second->first.instruction())]
          .seconds += until - now;
      now = until;
    }
  };
  for (const Span& span : spans) {
    idle_until(span.begin);
    if (is_work(plan, span)) {
      unused += std::max(span.end - now, 0.0) - (span.end - span.begin) / plan.threads();
      now = std::max(now, span.end);
    } else {
      under_way.emplace(span.end, &span);
    }
  }
  idle_until(std::ranges::max(spans, {}, &Span::end).end);
  if (plan.threads() > 1) waits_["other threads, on average"].seconds += std::max(unused, 0.0);
  seconds -= now;
}

double Profile::Entry::least_seconds(const cpu::Limits& limits) const {
  double least = 0;
  for (const auto& [each, count] : work)
    least += count *
             std::max(each.first / limits.flops_per_second, each.second / limits.bytes_per_second);
  return least;
}

std::string Profile::table(const char* title, const Entries& entries, size_t most,
                           const std::optional<cpu::Limits>& limits) const {
  std::vector<std::pair<std::string, Entry>> sorted(entries.begin(), entries.end());
  std::ranges::sort(sorted, std::greater(), [](const auto& row) { return row.second.seconds; });
  sorted.resize(std::min(sorted.size(), most));
  std::vector<std::vector<std::string>> rows{
      {"ms a step", "share", "calls", "GFLOP/s", "GB/s", limits ? "of limit" : "", title}};
  for (const auto& [name, entry] : sorted) {
    const auto rate = [seconds = entry.seconds](double amount) {
      return amount > 0 ? fmt::format("{:.1f}", amount / seconds / 1e9) : "";
    };
    rows.push_back({fmt::format("{:.2f}", 1e3 * entry.seconds / steps_),
                    percent(entry.seconds / seconds_),
                    entry.calls > 0 ? fmt::format("{:.0f}", entry.calls / steps_) : "",
                    rate(entry.flops), rate(entry.bytes),
                    limits ? percent(entry.least_seconds(*limits) / entry.seconds) : "", name});
  }
  return format_table(rows, "rrrrrrl");
}

std::string Profile::text() const {
  if (steps_ == 0) return "no step was profiled";

  double flops = 0;
  for (const auto& [name, entry] : ops_) flops += entry.flops;
  std::string text =
      fmt::format("profile of rank 0, over {}: {:.2f} ms a step, {:.1f} GFLOP/s, {} MiB at most\n",
                  counted(steps_, "step"), 1e3 * seconds_ / steps_, flops / seconds_ / 1e9,
                  peak_resident_bytes() >> 20);
  // First, since a virtual machine's cores may move.
  const double handover = has_threads_ ? cpu::handover_seconds() : 0;
  const auto limits = on_cpu_ ? std::optional(cpu::Limits::measure()) : std::nullopt;
  if (limits) {
    double least = 0;
    for (const auto& [name, entry] : ops_)
      least += std::min(entry.least_seconds(*limits), entry.seconds);
    text += fmt::format(
        "limits of one core: {:.1f} GFLOP/s and {:.1f} GB/s, at which the ops would take {:.2f} "
        "ms\n",
        limits->flops_per_second / 1e9, limits->bytes_per_second / 1e9, 1e3 * least / steps_);
  }
  if (has_threads_)
    text += fmt::format("a cache line passes between two threads in {:.0f} ns\n", 1e9 * handover);
  return text + '\n' + table("op", ops_, kMostRows, limits) + '\n' +
         table("waiting for", waits_, kMostRows) + '\n' +
         table("kernel", kernels_, kMostKernels, limits);
}

}  // namespace isotrain
