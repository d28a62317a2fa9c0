#include "sim/validity.h"

#include "sim/pytorch/decoder.h"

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
                                       const Prediction& prediction, const Assumptions& assumptions,
                                       bool is_imported) {
  constexpr int kMostPublishedGpus = 512;
  const bool on_gpus = cluster.kind() == DeviceKind::Cuda;
  const bool calibrated = !cluster.calibration.kernels.empty();
  const Mesh& mesh = plan.mesh();
  std::vector<std::string> parts;
  const auto add = [&](bool holds, const char* part) {
    if (holds) parts.emplace_back(part);
  };
  add(!on_gpus && !calibrated, "a CPU without a calibration");
  add(!on_gpus && prediction.nodes > 2, "more than two hosts");
  if (!on_gpus) return parts;
  const std::optional<Eager>& eager = assumptions.eager;
  const Layout& layout = plan.layout;
  const bool is_decoder =
      std::ranges::any_of(plan.network->training.blocks.back().forward,
                          [](const Node& node) { return node.op_as<LibraryOp>() != nullptr; });
  const bool is_timed = mesh.ranks() == 1 && plan.network->type == DType::BF16 &&
                        cluster.device.name.find("H100") != std::string::npos;
  add(!eager && !calibrated && !is_timed, "isotrain's own GPU kernels");
  add(is_imported && (eager || !calibrated), "imported models");
  add(eager && eager->library && !is_decoder, "a library on a model that is no decoder");
  add(eager && !eager->library && plan.states[0].weights.shards > 1, "FSDP under autocast");
  add(!eager && mesh.tp > 1, "isotrain's exact sums between TP ranks");
  add(plan.states[0].weights.shards > 1 && plan.states[0].weights.shards < mesh.dp, "shard groups");
  add(mesh.pp > 1 && (layout.schedule.kind == PipelineSchedule::Kind::DualPipeV ||
                      !layout.schedule.file.empty()),
      "this schedule");
  add(layout.offload != Offload::None, "offload");
  add(mesh.ranks() > kMostPublishedGpus, "more than 512 GPUs");
  return parts;
}

}  // namespace isotrain
