#include <map>

#include "compiler/verify/checks.h"

namespace isotrain {
namespace {

std::vector<int> grains_of_tp_rank(const Plan& plan, const Program& program, const Coordinates& at,
                                   TpMode mode) {
  std::vector<int> grains;
  for (int i = 0; i < program.schedule.microbatches; ++i) {
    const Range all = even_share(count_of(plan.grains(program.batch, at.dp_rank)),
                                 program.schedule.microbatches, i);
    const Range own = plan.placement.tp_grains(mode, at.tp_rank, all.size());
    for (int grain = own.begin; grain < own.end; ++grain) grains.push_back(all.begin + grain);
  }
  return grains;
}

std::vector<ValueId> accumulated_by(const Graph& graph, const Block& block) {
  std::vector<ValueId> ids;
  for (const auto* nodes : {&block.forward, &block.backward}) {
    for (const Node& node : *nodes) {
      std::ranges::copy_if(node.outputs, std::back_inserter(ids),
                           [&](ValueId id) { return graph.values[id].accumulated(); });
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
    const TpMode mode = plan.placement.modes[block];
    const std::vector<int> grains = grains_of_tp_rank(plan, program, at, mode);
    for (const ValueId id : accumulated_by(graph, graph.blocks[block])) {
      const Value& value = graph.values[id];
      if (value.role == Role::Metric && at.tp_rank != 0 && mode != TpMode::Grains) continue;
      const Range slices = plan.placement.slices(mode, at.tp_rank, count_of(value.tiles));
      for (int slice = slices.begin; slice < slices.end; ++slice) {
        for (const int grain : grains) visit({id, slice, grain});
      }
    }
  }
}

void check_accumulations(const Plan& plan, const Program& program, const Coordinates& at) {
  const Graph& graph = plan.graph(program.batch);
  std::map<TileId, int> counts;
  for_each_owed(plan, program, at, [&](const TileId& tile) { counts[tile] = 0; });
  for_each_instruction(plan, program.rank_program(at), [&](const IssuedInstruction& issued) {
    for (TileId tile : issued.instruction().accumulations) {
      tile.grain += issued.call->first_grain;
      for (int i = 0; i < issued.instruction().accumulated_grains; ++i, ++tile.grain) {
        const auto count = counts.find(tile);
        if (count == counts.end())
          reject(at, describe(plan, issued) + " accumulates another rank's tile");
        ++count->second;
      }
    }
  });
  for (const auto& [tile, count] : counts) {
    if (count == 1) continue;
    const int parameter = graph.values[tile.value].parameter;
    reject(at, fmt::format(
                   "grain {}, slice {} of {} is accumulated {} times", tile.grain, tile.slice,
                   parameter < 0 ? "the loss" : plan.network->parameters[parameter].name, count));
  }
}

}  // namespace isotrain
