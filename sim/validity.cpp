#include "sim/validity.h"

namespace isotrain {

StepRange step_range(const Plan& plan, const Cluster& cluster, const Prediction& prediction,
                     Assumptions assumptions) {
  const auto leaning = [&](double lean) {
    assumptions.lean = lean;
    return simulate_step(plan, plan.programs[0], cluster, assumptions).seconds *
           prediction.step_seconds / prediction.simulation.seconds;
  };
  return {std::min(leaning(-1), prediction.step_seconds),
          std::max(leaning(1), prediction.step_seconds)};
}

std::vector<std::string> not_validated(const Plan& plan, const Cluster& cluster,
                                       const Prediction& prediction,
                                       const Assumptions& assumptions) {
  constexpr int kMostPublishedGpus = 32;
  const bool on_gpus = cluster.kind() == DeviceKind::Cuda;
  const bool calibrated = !cluster.calibration.kernels.empty();
  const Mesh& mesh = plan.mesh();
  std::vector<std::string> parts;
  const auto add = [&](bool holds, const char* part) {
    if (holds) parts.emplace_back(part);
  };
  add(!on_gpus && !calibrated, "a CPU without a calibration");
  add(!on_gpus && prediction.nodes > 1, "several hosts");
  if (!on_gpus) return parts;
  add(!assumptions.eager && !calibrated, "isotrain's own GPU kernels");
  add(mesh.tp > 1, "tensor parallelism");
  add(plan.states[0].weights.shards > 1, assumptions.eager ? "FSDP" : "ZeRO");
  add(mesh.pp > 1 && plan.layout.schedule.kind != PipelineSchedule::Kind::GPipe,
      "pipelines other than GPipe");
  add(plan.layout.offload != Offload::None, "offload");
  add(mesh.ranks() > kMostPublishedGpus, "more than 32 GPUs");
  return parts;
}

}  // namespace isotrain
