#include "sim/pytorch/eager.h"

namespace isotrain {

void EagerCosts::replace(const Instruction& instruction, Action& action, double& bytes,
                         Reach& reach) const {
  const Route& route = instruction.route;
  if (!eager_.library) {
    // FSDP gathers its weights in fp32.
    if (action == Action::AllGather)
      bytes *= 4.0 / static_cast<double>(bytes_of(plan_.network->type));
    return;
  }
  // Each TP rank sends its share of what all have.
  if (!route.collective()) bytes /= plan_.mesh().tp;
  if (!route.reduces() || route.axis == Axis::World) return;
  bytes *= eager_.library->gradient_bytes / 4.0;
  if (eager_.library->all_reduces && plan_.layout.zero == 1) action = Action::AllReduce;
  // Only the first stage and the last have a tied embedding.
  if (route.axis == Axis::Pipeline) reach = reach.nodes > 1 ? Reach{2, 1, 2, 1} : Reach{};
}

/// Under sequence parallelism an all-reduce is a reduce-scatter and an all-gather, and the backward
/// pass gathers a column-parallel layer's input once more.
double EagerCosts::exposed_seconds(const Instruction& instruction, const Reach& reach,
                                   std::optional<double> beside_seconds) const {
  const auto bytes = static_cast<double>(instruction.outputs[0].bytes);
  const bool overlaps = eager_.library && eager_.library->overlaps_tp;
  const double share = cluster_.device.message_share.value_or(0);
  const auto seconds = [&](Action action, double beside) {
    const double whole = message_cost(cluster_, action, bytes, reach).seconds();
    return whole - (overlaps ? (1 - share) * std::min(whole, beside) : 0);
  };
  const double beside = beside_seconds.value_or(0);
  if (instruction.route.action != Action::AllReduce || sequence_shards(plan_) == 1)
    return seconds(instruction.route.action, beside);
  return seconds(Action::ReduceScatter, beside) + seconds(Action::AllGather, 0) +
         (beside_seconds ? seconds(Action::AllGather, beside) : 0);
}

}  // namespace isotrain
