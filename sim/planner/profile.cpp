#include "sim/planner/profile.h"

#include <numeric>
#include <set>

#include "sim/costs/message_costs.h"

namespace isotrain {

namespace {

class StageProfiler {
 public:
  StageProfiler(const Plan& plan, const Cluster& cluster, double kernel_factor,
                std::vector<BlockProfile>& blocks)
      : plan_(plan),
        cluster_(cluster),
        costs_(cluster),
        factor_(kernel_factor),
        blocks_(blocks),
        kernel_seconds_(plan.kernels.size()) {}

  void add(int stage) {
    at_ = {.stage = stage};
    std::map<int, int> calls;
    for (const FunctionCall& call : plan_.programs[0].rank_program(at_).calls)
      ++calls[call.function];
    BlockProfile shared;
    std::vector<double> stashed(blocks_.size());
    for (const auto& [number, count] : calls) {
      const Function& function = plan_.functions[number];
      const bool forward = function.name == "forward";
      for (const Instruction& instruction : function.instructions) {
        const Route& route = instruction.route;
        if (route.communicates() && !route.collective()) continue;
        const double total = count * seconds(instruction);
        if (instruction.block < 0) {
          const bool among_replicas =
              route.stream == StreamId::Replicas || route.stream == StreamId::Groups;
          (among_replicas ? shared.replica_seconds : shared.update_seconds) += total;
          continue;
        }
        blocks_[instruction.block].seconds += total;
        if (!forward) continue;
        blocks_[instruction.block].forward_seconds += total;
        stashed[instruction.block] += stashed_bytes(instruction);
      }
    }
    share_out(shared, stashed);
  }

  double handover_seconds(int block) {
    const Graph& graph = plan_.network->training;
    const Program& program = plan_.programs[0];
    if (plan_.mesh().tp == 1) return 0;
    const int64_t grains =
        round_up(ceil_div(count_of(plan_.grains(program.batch, 0)), program.schedule.microbatches),
                 plan_.mesh().tp);
    double seconds = 0;
    for (const ValueId id : graph.blocks[block].outputs) {
      seconds +=
          message_seconds({Action::AllGather, StreamId::Collective, Axis::Tensor},
                          grains * graph.values[id].tile(0, program.batch.grains[0]).bytes());
    }
    return program.schedule.microbatches * seconds;
  }

 private:
  double message_seconds(const Route& route, int64_t bytes) const {
    const Mesh& mesh = plan_.mesh();
    return message_cost(
               cluster_, route.action, static_cast<double>(bytes),
               reach_of(cluster_, mesh, mesh.rank(at_), route, ranks_per_node(cluster_, plan_)))
        .seconds();
  }

  double seconds(const Instruction& instruction) {
    const Route& route = instruction.route;
    if (route.collective())
      return message_seconds(route,
                             std::max(instruction.inputs[0].bytes, instruction.outputs[0].bytes));
    if (route.action == Action::Copy)
      return costs_.of_copy(route.stream, instruction.inputs[0].bytes).seconds;
    if (route.stream == StreamId::Host)
      return factor_ * costs_.of(plan_.kernels[instruction.kernel], true).seconds;
    double& known = kernel_seconds_[instruction.kernel];
    if (known == 0) known = factor_ * costs_.of(plan_.kernels[instruction.kernel]).seconds;
    return known;
  }

  double stashed_bytes(const Instruction& instruction) const {
    int64_t bytes = 0;
    for (const Operand& output : instruction.outputs)
      bytes += plan_.buffers[output.buffer].segment == Segment::Stash ? output.bytes : 0;
    return static_cast<double>(bytes);
  }

  void share_out(const BlockProfile& shared, const std::vector<double>& stashed) {
    const MemoryUse memory = plan_.largest_memory(at_.stage);
    const double all_stashed = std::max(std::reduce(stashed.begin(), stashed.end()), 1.0);
    for (size_t block = 0; block < blocks_.size(); ++block)
      blocks_[block].activation_bytes +=
          static_cast<double>(memory.activations) * stashed[block] / all_stashed;
    const ParamStore& weights = plan_.state(at_).weights;
    const ParamStore& frozen = plan_.state(at_).frozen_weights;
    for (const Slot& slot : weights.slots) {
      BlockProfile& block = blocks_[*users_[slot.parameter].begin()];
      const double share = static_cast<double>(slot.pages) / static_cast<double>(weights.pages());
      block.update_seconds += share * shared.update_seconds;
      block.replica_seconds += share * shared.replica_seconds;
      block.state_bytes +=
          share * static_cast<double>(memory.weights + memory.gradients + memory.optimizer -
                                      frozen.values.operand.bytes);
    }
    for (const Slot& slot : frozen.slots)
      blocks_[*users_[slot.parameter].begin()].state_bytes +=
          static_cast<double>(frozen.values.of(slot).bytes);
  }

  const Plan& plan_;
  const Cluster& cluster_;
  KernelCosts costs_;
  double factor_;
  std::vector<BlockProfile>& blocks_;
  std::vector<double> kernel_seconds_;
  std::vector<std::set<int>> users_ = users_of(*plan_.network);
  Coordinates at_;
};

}  // namespace

std::vector<BlockProfile> profile_blocks(const Plan& plan, const Cluster& cluster,
                                         double kernel_factor) {
  std::vector<BlockProfile> blocks(plan.placement.modes.size());
  StageProfiler profiler(plan, cluster, kernel_factor, blocks);
  for (int stage = 0; stage < plan.mesh().pp; ++stage) profiler.add(stage);
  for (int block = 0; block < count_of(blocks); ++block)
    blocks[block].handover_seconds = profiler.handover_seconds(block);
  return blocks;
}

}  // namespace isotrain
