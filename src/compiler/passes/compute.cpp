#include <fmt/format.h>

#include "compiler/emit/shard_prefetcher.h"
#include "compiler/passes/passes.h"
#include "ir/ops/fused_conv.h"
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
    const Range slices = node.takes_all_slices ? Range{0, 1} : microbatch_.slices(node.outputs[0]);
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
  TensorView operand(ValueId id, int slice, int grain, const std::string& name) {
    const Value& value = graph_.values[id];
    if (value.role == Role::Activation) return microbatch_.tile(id, slice, grain);
    const Shape shape = value.tile(slice, microbatch_.samples(grain));
    if (value.role == Role::Control) return {state_.control, shape};
    if (value.role != Role::Parameter) return {emit_.temporary(name, shape.bytes()), shape};
    if (value.sharding == Sharding::Replicated) slice = 0;
    const Parameter& parameter = emit_.plan().network->parameters[value.parameter];
    const ParamStore& store = state_.store_of(parameter);
    const Slot& slot = *store.find(value.parameter, slice);
    return {parameter.trains() ? prefetcher_.values_of(slot) : store.values.of(slot), shape};
  }

  std::vector<TileId> tiles_of(const Node& node, const std::vector<ValueId>& ids, int slice,
                               int grain) const {
    std::vector<TileId> tiles;
    for (const ValueId id : ids) {
      const int count = node.takes_all_slices ? count_of(graph_.values[id].tiles) : 1;
      for (int i = 0; i < count; ++i) tiles.push_back({id, slice + i, grain});
    }
    return tiles;
  }

  std::vector<TensorView> operands(const std::vector<TileId>& tiles) {
    std::vector<TensorView> views;
    views.reserve(tiles.size());
    for (size_t i = 0; i < tiles.size(); ++i) {
      const auto [id, slice, grain] = tiles[i];
      const bool is_second = i > 0 && tiles[i - 1].value == id;  // slice of a value
      views.push_back(operand(id, slice, grain, fmt::format("v{}{}", id, is_second ? "'" : "")));
    }
    return views;
  }

  void write_tile(const Node& node, int slice, int grain) {
    std::vector<TensorView> inputs = operands(tiles_of(node, node.inputs, slice, grain));
    const std::vector<TileId> results = tiles_of(node, node.outputs, slice, grain);
    if (const auto* fused = node.op_as<FusedConv>();
        fused != nullptr && fused->epilogue == FusedConv::Epilogue::Deposit) {
      inputs.push_back(control());
      emit_.kernel(node.op, inputs, sums_and_faults(results, true)).accumulations = results;
      return;
    }
    const std::vector<TensorView> outputs = operands(results);
    emit_.kernel(node.op, inputs, outputs);
    // At once, while the tile is in cache.
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (graph_.values[results[i].value].accumulated()) accumulate(results[i], outputs[i]);
    }
  }

  TensorView control() const { return {state_.control, records<StepControl>()}; }

  /// Of tiles of one value.
  std::vector<TensorView> sums_and_faults(const std::vector<TileId>& tiles,
                                          bool keep_shape = false) const {
    const Value& value = graph_.values[tiles[0].value];
    const ParamStore& store = state_.store_for(value.role);
    const Shape& entry = store.sums.entry;
    const bool commute = value.role != Role::BatchStatistic && entry.type == DType::I64;
    std::vector<TensorView> outputs;
    for (const TileId& tile : tiles) {
      const Slot& slot = *store.find(value.parameter, tile.slice);
      const Operand sums =
          value.role == Role::Gradient ? prefetcher_.sums_of(slot) : store.sums.of(slot);
      Shape shape = value.tile(tile.slice, microbatch_.samples(tile.grain));
      if (!keep_shape) shape = flat(shape.elements() * entry.c / kPageElements);
      shape.type = entry.type;
      outputs.push_back({sums.accumulated(commute), shape});
    }
    outputs.push_back({state_.faults({value.parameter, value.parameter + 1}).accumulated(commute),
                       records<Faults>()});
    return outputs;
  }

  void accumulate(const TileId& id, const TensorView& tile) {
    const Value& value = graph_.values[id.value];
    if (value.role == Role::Metric) {
      // Unless they split the grains, all TP ranks have the same scores.
      if (microbatch_.at().tp_rank != 0 && microbatch_.mode(id.value) != TpMode::Grains) return;
      const TensorView totals{state_.totals().accumulated(), records<StepTotals>()};
      emit_.kernel(make_op<AccumulateMetrics>(), {tile}, {totals}).accumulations = {id};
    } else if (value.role == Role::BatchStatistic) {
      const OpPtr op = make_op<AccumulateStats>(microbatch_.samples(id.grain));
      emit_.kernel(op, {tile}, sums_and_faults({id})).accumulations = {id};
    } else {
      const OpPtr op =
          make_op<AccumulateGrad>(emit_.plan().network->parameters[value.parameter].uses);
      emit_.kernel(op, {tile, control()}, sums_and_faults({id})).accumulations = {id};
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
