#include "sim/planner/trials.h"

#include <atomic>

#include "base/errors.h"
#include "base/parallel_for.h"
#include "base/process.h"
#include "base/stopping.h"

namespace isotrain {

std::pair<int, double> Trial::standing() const {
  if (!refusal.empty()) return {2, 0};
  if (!fits()) return {1, static_cast<double>(std::ranges::max(excess_bytes))};
  return {0, prediction.step_seconds};
}

void Trials::prepare(const std::vector<Layout>& layouts) {
  const auto first = std::ssize(all_);
  for (const Layout& layout : layouts) {
    const Trial*& known = known_[to_string(layout)];
    if (known == nullptr) known = &all_.emplace_back(Trial{layout});
  }
  constexpr int kMostThreads = 8;  // each holds a whole plan
  std::atomic<int64_t> work = 0;
  parallel_for(std::ssize(all_) - first, std::min(usable_processors(), kMostThreads),
               [&](int64_t i) {
                 stop_if_asked();
                 try {
                   work += judge(all_[first + i]);
                 } catch (const InputError& error) {
                   all_[first + i].refusal = error.what();
                 }
               });
  work_ += work;
}

const Trial& Trials::of(const Layout& layout) {
  prepare({layout});
  return *known_.at(to_string(layout));
}

int64_t Trials::judge(Trial& trial) const {
  const Cluster& cluster = problem_.cluster;
  Layout uncapped = trial.layout;
  uncapped.mem_cap.reset();
  Target target = cluster.target();
  target.cap_bytes = trial.layout.mem_cap;
  const Plan plan = make_plan(problem_.network, problem_.job, uncapped, {problem_.batch}, target);
  int64_t work = 0;
  for (const Function& function : plan.functions) work += count_of(function.instructions);
  trial.placement = plan.placement;
  trial.microbatches = plan.programs[0].schedule.microbatches;
  trial.profile = profile_blocks(plan, cluster, problem_.assumptions.kernel_factor);
  trial.prediction = predict_memory(plan, cluster, problem_.assumptions);
  for (const Prediction::Stage& stage : trial.prediction.stages) {
    int64_t& excess =
        trial.excess_bytes.emplace_back(stage.peak_bytes - trial.prediction.memory_bytes);
    if (trial.layout.mem_cap)
      excess = std::max(excess, stage.memory.device() - *trial.layout.mem_cap);
    if (const int64_t on_host = trial.prediction.host_excess_bytes(); on_host > 0)
      excess = std::max(excess, on_host);
  }
  if (!trial.fits()) return work;
  trial.prediction = simulate(plan, problem_.job, cluster, problem_.assumptions);
  for (const std::vector<Task>& tasks : trial.prediction.simulation.tasks)
    work += count_of(tasks) / 2;
  trial.prediction.simulation = {};
  return work;
}

}  // namespace isotrain
