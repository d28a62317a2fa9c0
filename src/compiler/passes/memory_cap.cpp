#include <algorithm>
#include <bit>

#include "base/errors.h"
#include "base/text.h"
#include "compiler/passes/passes.h"

namespace isotrain {

namespace {

/// A flag that may lower a rank's memory. Of those that set the same field, the strongest is last.
struct Remedy {
  std::string flag;
  std::function<void(Layout&)> apply;
};

std::vector<Remedy> remedies_for(const Plan& plan) {
  const Layout& layout = plan.layout;
  const Program& program = plan.programs[0];
  std::vector<Remedy> remedies;
  if (layout.schedule.kind == PipelineSchedule::Kind::GPipe) {
    remedies.push_back({"--schedule 1f1b", [](Layout& tried) { tried.schedule = {}; }});
  }
  const int grains = count_of(plan.grains(program.batch, 0));
  if (program.schedule.microbatches < grains && layout.schedule.file.empty()) {
    remedies.push_back({fmt::format("--microbatches {}", grains),
                        [=](Layout& tried) { tried.microbatches = grains; }});
  }
  if (!layout.recompute.all)
    remedies.push_back({"--recompute all", [](Layout& tried) { tried.recompute = {true}; }});
  for (int zero = layout.zero + 1; zero <= 3 && plan.mesh().shards() > 1; ++zero) {
    remedies.push_back({fmt::format("--zero {}", zero), [=](Layout& tried) { tried.zero = zero; }});
  }
  if (plan.mesh().shards() < plan.mesh().dp) {
    remedies.push_back({fmt::format("--shard-group {}", plan.mesh().dp),
                        [](Layout& tried) { tried.shard_group.reset(); }});
  }
  if (layout.offload == Offload::None) {
    remedies.push_back(
        {"--offload optimizer", [](Layout& tried) { tried.offload = Offload::Optimizer; }});
  }
  if (layout.offload != Offload::All) {
    remedies.push_back({"--offload all", [](Layout& tried) { tried.offload = Offload::All; }});
  }
  return remedies;
}

/// The smallest sets of remedies that bring the plan under `cap`, each tried by planning it.
std::string advice(const Plan& plan, int64_t cap,
                   const std::function<Plan(const Layout&)>& replan) {
  const std::vector<Remedy> remedies = remedies_for(plan);
  int64_t least = plan.fullest_stage().second.device();
  for (int size = 1; size <= count_of(remedies); ++size) {
    std::vector<std::string> fitting;
    for (unsigned chosen = 1; chosen < 1U << remedies.size(); ++chosen) {
      if (std::popcount(chosen) != size) continue;
      Layout tried = plan.layout;
      std::vector<std::string> flags;
      std::set<std::string> fields;
      for (size_t i = 0; i < remedies.size(); ++i) {
        if ((chosen >> i & 1U) == 0) continue;
        remedies[i].apply(tried);
        flags.push_back(remedies[i].flag);
        fields.insert(split(remedies[i].flag, ' ')[0]);
      }
      if (fields.size() < flags.size()) continue;
      const int64_t bytes = replan(tried).fullest_stage().second.device();
      least = std::min(least, bytes);
      if (bytes <= cap)
        fitting.push_back(fmt::format("{} ({})", join(flags, " "), format_bytes(bytes)));
    }
    if (!fitting.empty()) return "It would fit with " + join(fitting, ", or with ");
  }
  return fmt::format(
      "No mix of --recompute, --zero, --offload and --microbatches needs less than {}; use more "
      "ranks with --tp or --pp, or change the job with a smaller --grain or --precision bf16",
      format_bytes(least));
}

}  // namespace

void require_under_cap(const Plan& plan, const std::function<Plan(const Layout&)>& replan) {
  if (!plan.layout.mem_cap) return;
  const int64_t cap = *plan.layout.mem_cap;
  const auto [stage, use] = plan.fullest_stage();
  if (use.device() <= cap) return;
  refuse(
      "{} would need {}, and --mem-cap is {}: weights {}, gradients {}, optimizer {}, activations "
      "{}, workspace {}. {}",
      plan.mesh().pp > 1 ? fmt::format("a rank of stage {}", stage) : "a rank",
      format_bytes(use.device()), format_bytes(cap), format_bytes(use.weights),
      format_bytes(use.gradients), format_bytes(use.optimizer), format_bytes(use.activations),
      format_bytes(use.workspace), advice(plan, cap, replan));
}

}  // namespace isotrain
