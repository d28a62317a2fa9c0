#include "compiler/emit/shard_prefetcher.h"
#include "compiler/passes/passes.h"
#include "ir/optim/step_ops.h"
#include "ir/step_control.h"

namespace isotrain {

namespace {

/// Emits the kernels of one pass over one microbatch.
class PassWriter {
 public:
  PassWriter(Microbatch& microbatch, const ShardPrefetcher& prefetcher)
      : microbatch_(microbatch),
        prefetcher_(prefetcher),
        emit_(microbatch.emit()),
        graph_(microbatch.graph()),
        state_(emit_.state()) {}

  void write(const Node& node) {
    if (node.kind != NodeKind::Compute) return emit_reshard(microbatch_, node);
    const Range slices = microbatch_.slices(node.outputs[0]);
    const Range grains = microbatch_.own_grains(node.outputs[0]);
    int tile = 0;
    for (int slice = slices.begin; slice < slices.end; ++slice) {
      for (int grain = grains.begin; grain < grains.end; ++grain) {
        emit_.take_tile(tile++);
        write_tile(node, slice, grain);
      }
    }
    emit_.release_temporaries();
  }

 private:
  TensorView operand(ValueId id, int slice, int grain) {
    const Value& value = graph_.values[id];
    if (value.role == Role::Activation) return microbatch_.tile(id, slice, grain);
    const Shape shape = value.tile(slice, microbatch_.samples(grain));
    if (value.role == Role::Control) return {state_.control, shape};
    if (value.role != Role::Parameter)
      return {emit_.temporary('v' + std::to_string(id), shape.bytes()), shape};
    if (value.sharding == Sharding::Replicated) slice = 0;
    const Parameter& parameter = emit_.plan().network->parameters[value.parameter];
    const ParamStore& store = state_.store_of(parameter);
    const Slot& slot = *store.find(value.parameter, slice);
    return {parameter.trains() ? prefetcher_.values_of(slot) : store.values.of(slot), shape};
  }

  void write_tile(const Node& node, int slice, int grain) {
    const auto operands = [&](const std::vector<ValueId>& ids) {
      std::vector<TensorView> tiles;
      tiles.reserve(ids.size());
      for (const ValueId id : ids) tiles.push_back(operand(id, slice, grain));
      return tiles;
    };
    const std::vector<TensorView> inputs = operands(node.inputs);
    const std::vector<TensorView> outputs = operands(node.outputs);
    emit_.kernel(node.op, inputs, outputs);
    // At once, while the tile is in cache.
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (graph_.values[node.outputs[i]].accumulated())
        accumulate({node.outputs[i], slice, grain}, outputs[i]);
    }
  }

  void accumulate(const TileId& id, const TensorView& tile) {
    const Value& value = graph_.values[id.value];
    if (value.role == Role::Metric) {
      // Unless they split the grains, all TP ranks have the same scores.
      if (microbatch_.at().tp_rank != 0 && microbatch_.mode(id.value) != TpMode::Grains) return;
      const TensorView totals{state_.totals().accumulated(), records<StepTotals>()};
      emit_.kernel(make_op<AccumulateMetrics>(), {tile}, {totals}).accumulation = id;
      return;
    }
    const ParamStore& store = state_.store_for(value.role);
    const Slot& slot = *store.find(value.parameter, id.slice);
    const Operand sums =
        value.role == Role::Gradient ? prefetcher_.sums_of(slot) : store.sums.of(slot);
    const Shape& entry = store.sums.entry;
    const std::vector<TensorView> outputs{
        {sums.accumulated(), flat(tile.shape.elements() * entry.c / kPageElements, entry.type)},
        {state_.faults({value.parameter, value.parameter + 1}).accumulated(), records<Faults>()}};
    if (value.role != Role::BatchStatistic) {
      const int uses = emit_.plan().network->parameters[value.parameter].uses;
      emit_
          .kernel(make_op<AccumulateGrad>(uses), {tile, {state_.control, records<StepControl>()}},
                  outputs)
          .accumulation = id;
    } else {
      emit_.kernel(make_op<AccumulateStats>(microbatch_.samples(id.grain)), {tile}, outputs)
          .accumulation = id;
    }
  }

  Microbatch& microbatch_;
  const ShardPrefetcher& prefetcher_;
  Emitter& emit_;
  const Graph& graph_;
  const RankState& state_;
};

}  // namespace

void emit_pass(Microbatch& microbatch, PipelineAction::Pass pass, const std::set<int>& closing) {
  const std::vector<NodeRun> runs = nodes_of(microbatch.graph(), microbatch.blocks(), pass);
  ShardPrefetcher prefetcher(microbatch.emit(), microbatch.graph(),
                             microbatch.emit().state().weights, runs, closing);
  PassWriter writer(microbatch, prefetcher);
  for (int run = 0; run < count_of(runs); ++run) {
    prefetcher.enter(run);
    const Range blocks = microbatch.placement().blocks(microbatch.chunk());
    const int block =
        pass == PipelineAction::Pass::Forward ? blocks.begin + run : blocks.end - 1 - run;
    microbatch.emit().enter_block(block);
    for (const Node* node : runs[run]) {
      if (microbatch.grains() > 0) writer.write(*node);
    }
    microbatch.emit().enter_block(-1);
    emit_handover(microbatch, block, pass);
    prefetcher.leave(run);
  }
  microbatch.forget_scratch();
}

}  // namespace isotrain
