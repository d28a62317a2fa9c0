#include <map>

#include "compiler/verify/checks.h"

namespace isotrain {
namespace {

std::vector<int> grains_of_lane(const Plan& plan, const Program& program, const Coordinates& at,
                                LaneUse use) {
  std::vector<int> grains;
  for (int i = 0; i < program.schedule.microbatches; ++i) {
    const Range all = even_share(count_of(plan.grains(program.batch, at.replica)),
                                 program.schedule.microbatches, i);
    const Range own = plan.placement.lane_grains(use, at.lane, all.size());
    for (int grain = own.begin; grain < own.end; ++grain) grains.push_back(all.begin + grain);
  }
  return grains;
}

std::vector<ValueId> deposited_by(const Graph& graph, const Block& block) {
  std::vector<ValueId> ids;
  for (const auto* nodes : {&block.forward, &block.backward}) {
    for (const Node& node : *nodes) {
      std::ranges::copy_if(node.outputs, std::back_inserter(ids),
                           [&](ValueId id) { return graph.values[id].deposited(); });
    }
  }
  return ids;
}

}  // namespace

void for_each_owed(const Plan& plan, const Program& program, const Coordinates& at,
                   const std::function<void(const TileId&)>& visit) {
  const Graph& graph = plan.graph(program.batch);
  for (int block = 0; block < count_of(graph.blocks); ++block) {
    if (plan.placement.stage_of_block(block) != at.stage) continue;
    const LaneUse use = plan.placement.uses[block];
    const std::vector<int> grains = grains_of_lane(plan, program, at, use);
    for (const ValueId id : deposited_by(graph, graph.blocks[block])) {
      const Value& value = graph.values[id];
      if (value.role == Role::Score && at.lane != 0 && use != LaneUse::Grains) continue;
      const Range slices = plan.placement.slices(use, at.lane, count_of(value.tiles));
      for (int slice = slices.begin; slice < slices.end; ++slice) {
        for (const int grain : grains) visit({id, slice, grain});
      }
    }
  }
}

void check_deposits(const Plan& plan, const Program& program, const Coordinates& at) {
  const Graph& graph = plan.graph(program.batch);
  std::map<TileId, int> counts;
  for_each_owed(plan, program, at, [&](const TileId& tile) { counts[tile] = 0; });
  for_each_step(plan, program.script(at), [&](const Step& step) {
    const Instruction& instruction = step.instruction();
    if (!instruction.deposits) return;
    TileId tile = *instruction.deposits;
    tile.grain += step.call->first_grain;
    const auto count = counts.find(tile);
    if (count == counts.end()) reject(at, describe(plan, step) + " deposits another rank's tile");

    ++count->second;
  });
  for (const auto& [tile, count] : counts) {
    if (count == 1) continue;
    const int parameter = graph.values[tile.value].parameter;
    reject(at, fmt::format("grain {}, slice {} of {} is deposited {} times", tile.grain, tile.slice,
                           parameter < 0 ? "the loss" : plan.network->parameters[parameter].name,
                           count));
  }
}

}  // namespace isotrain
