#include "base/errors.h"
#include "base/text.h"
#include "workload/resolved_job.h"

// What a settled job makes of a layout.

namespace isotrain {
namespace {

constexpr int64_t kMostKernelsInMicrobatch = 1 << 23;

/// A plan spells out each kernel of a microbatch, at some hundred bytes each.
void require_plannable(const Network& network, const Batch& batch, const Layout& layout) {
  if (!layout.microbatches) return;
  const Graph& graph = network.training;
  int64_t kernels = 0;
  for (const Block& block : graph.blocks) {
    for (const auto* nodes : {&block.forward, &block.backward}) {
      for (const Node& node : *nodes) kernels += graph.slices(node);
    }
  }
  const int64_t grains = ceil_div(count_of(batch.grains), layout.dp.value_or(1));
  kernels *= ceil_div(grains, *layout.microbatches);
  if (kernels > kMostKernelsInMicrobatch) {
    refuse(
        "a microbatch would have {} kernels, and the limit is {}; raise --microbatches or --grain",
        kernels, kMostKernelsInMicrobatch);
  }
}

}  // namespace

std::vector<int> ResolvedJob::training_sizes() const {
  if (steps == 0) return {};
  const Sampler order = sampler();
  std::vector sizes{order.batch_size(0)};
  const int last = order.batch_size(std::min(steps, order.steps_per_epoch()) - 1);
  if (last != sizes[0]) sizes.push_back(last);
  return sizes;
}

Batch ResolvedJob::evaluation_batch(int64_t left) const {
  const int grain = std::min(job.grain, job.batch_size);
  const int64_t samples = std::min(round_up(job.batch_size, grain), left);
  return Batch::for_evaluation(static_cast<int>(samples), grain);
}

Plan ResolvedJob::plan(const Layout& layout, const Target& target, bool evaluates) const {
  std::vector<Batch> batches;
  for (const int samples : training_sizes()) batches.push_back(training_batch(samples));
  if (!batches.empty()) require_plannable(*network, batches[0], layout);
  for (const DatasetPtr& images : {evaluates ? data.eval : nullptr, DatasetPtr(unlabelled)}) {
    if (!images) continue;
    const Batch first = evaluation_batch(images->size());
    for (const Batch& batch :
         {first, evaluation_batch((images->size() - 1) % first.samples() + 1)}) {
      if (std::ranges::count(batches, batch) == 0) batches.push_back(batch);
    }
  }
  // A run that only exports still needs its weights laid out.
  if (batches.empty()) batches.push_back(Batch::for_evaluation(1, 1));
  return make_plan(network, job, layout, batches, target);
}

std::vector<std::string> ResolvedJob::warnings(const Plan& plan) const {
  std::vector<std::string> all = all_notices();
  const auto is_cut = [](const Parameter& parameter) { return parameter.slices() > 1; };
  if (plan.mesh().tp > 1 && std::ranges::none_of(network->parameters, is_cut)) {
    all.push_back(
        fmt::format("no layer is wide enough for {} slices, so --tp divides nothing", job.max_tp));
  }
  if (plan.threads() < plan.layout.threads)
    all.emplace_back("--threads is for the CPU, and changes nothing on a GPU");
  const int grains = count_of(plan.programs[0].batch.grains);
  if (grains < plan.mesh().dp) {
    all.push_back(fmt::format("{} of the {} replicas get no grain; lower --dp or --grain",
                              plan.mesh().dp - grains, plan.mesh().dp));
  }
  if (const int most = plan.placement.grains(0, grains).size();
      std::max(plan.layout.microbatches.value_or(0), plan.programs[0].schedule.microbatches) >
      most) {
    all.push_back(
        fmt::format("a replica has only {}, and so no more microbatches; lower --grain for more",
                    counted(most, "grain")));
  }
  return all;
}

}  // namespace isotrain
