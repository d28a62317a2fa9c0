#include <map>
#include <utility>

#include "compiler/emit/batching.h"
#include "compiler/emit/node_writer.h"
#include "compiler/emit/views.h"
#include "ir/optim/step_ops.h"

namespace isotrain {

namespace {

class BatchWriter final : public NodeWriter {
 public:
  using NodeWriter::NodeWriter;

  void write(const Node& node) override {
    const ViewedOp viewed = ViewedOp::of(node);
    const ValueId result = viewed.outputs[0].value;
    for (const Range grains : microbatch().grain_runs(result)) {
      const Range held = microbatch().slices(result);
      for (Range slices{held.begin, held.begin}; slices.end < held.end; slices.begin = slices.end) {
        while (slices.end < held.end && are_alike(viewed, slices.begin, slices.end)) ++slices.end;
        write_tiles(viewed, slices, grains);
      }
    }
    emit().release_temporaries();
  }

  void finish_block() override {
    for (auto& [key, batch] : waiting_) accumulate(batch);
    waiting_.clear();
  }

 private:
  /// Tiles of one role and one run of grains, on their way to their sums.
  struct Waiting {
    int grains = 0;
    std::vector<TileId> firsts = {};
    std::vector<BatchedOperand> tiles = {};
  };

  /// Whether that is so for the kernels which only lead to the sums.
  bool runs_aside() { return !emit().plan().foreign; }

  bool are_alike(const ViewedOp& viewed, int slice, int other) const {
    const auto is_alike = [&](const ValueView& view) {
      return value(view.value).tile(slice, 1) == value(view.value).tile(other, 1);
    };
    return std::ranges::all_of(viewed.inputs, is_alike) &&
           std::ranges::all_of(viewed.outputs, is_alike);
  }

  /// A value without a place of its own gets scratch memory.
  std::vector<TensorView> runs_of(ValueId id, Range slices, Range grains) {
    const Value& of = value(id);
    if (of.sharding == Sharding::Replicated) slices = {0, 1};
    const bool is_shared = of.role == Role::Parameter || of.role == Role::Control;
    std::vector<TensorView> runs;
    Operand scratch;
    for (int slice = slices.begin; slice < slices.end; ++slice) {
      std::optional<TensorView> first = stored_tile({id, slice, grains.begin});
      if (!first) {
        const Shape shape = of.tile(slice, microbatch().samples(grains.begin));
        const int64_t stride = round_up(shape.bytes(), kTileAlignment);
        if (slice == slices.begin)
          scratch =
              emit().scratch('v' + std::to_string(id), stride * grains.size() * slices.size());
        first = {scratch.part(stride * grains.size() * (slice - slices.begin), stride), shape};
      }
      runs.push_back(run_of(*first, is_shared ? 1 : grains.size()));
    }
    return runs;
  }

  BatchedOperand operand_of(const ValueView& view, Range slices, Range grains) {
    BatchedOperand operand{value(view.value).tile(slices.begin, microbatch().samples(grains.begin)),
                           {}};
    const auto whole = [&](ValueId id) {
      return id == kNoValue ? std::nullopt : std::optional(runs_of(id, {}, grains)[0]);
    };
    if (view.sources.empty()) {
      operand.pieces = runs_of(view.value, slices, grains);
    } else {
      const Value& source = value(view.sources[0]);
      if (source.sharding != Sharding::Replicated)
        operand.kind = source.sharding == Sharding::Partial ? FusedOperand::Pieces::Terms
                                                            : FusedOperand::Pieces::Parts;
      for (int slice = 0; slice < count_of(source.tiles); ++slice) {
        for (const ValueId id : view.sources)
          operand.pieces.push_back(runs_of(id, {slice, slice + 1}, grains)[0]);
      }
    }
    operand.bias = whole(view.bias);
    operand.addend = whole(view.addend);
    operand.kept = whole(view.kept ? view.value : kNoValue);
    return operand;
  }

  void write_tiles(const ViewedOp& viewed, Range slices, Range grains) {
    const auto operands_of = [&](const std::vector<ValueView>& views) {
      std::vector<BatchedOperand> operands;
      operands.reserve(views.size());
      for (const ValueView& view : views) operands.push_back(operand_of(view, slices, grains));
      return operands;
    };
    const std::vector<BatchedOperand> inputs = operands_of(viewed.inputs);
    const std::vector<BatchedOperand> outputs = operands_of(viewed.outputs);
    const auto is_summed = [&](const ValueView& view) { return value(view.value).accumulated(); };
    emit_batched(emit(), viewed.op, grains.size(), slices.size(), inputs, outputs).is_aside =
        runs_aside() && std::ranges::all_of(viewed.outputs, is_summed);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const ValueId id = viewed.outputs[i].value;
      for (int piece = 0; value(id).accumulated() && piece < count_of(outputs[i].pieces); ++piece)
        enqueue({id, slices.begin + piece, grains.begin}, grains.size(),
                {outputs[i].tile, {outputs[i].pieces[piece]}});
    }
  }

  void enqueue(const TileId& first, int grains, BatchedOperand tiles) {
    Waiting& batch = waiting_[{value(first.value).role, first.grain}];
    const auto has_same_sum = [&](const TileId& other) {
      return other.slice == first.slice &&
             value(other.value).parameter == value(first.value).parameter;
    };
    if (count_of(batch.firsts) == kMostAccumulated ||
        std::ranges::any_of(batch.firsts, has_same_sum))
      accumulate(std::exchange(batch, {}));
    batch.grains = grains;
    batch.firsts.push_back(first);
    batch.tiles.push_back(std::move(tiles));
  }

  static BatchedOperand shared(const TensorView& tensor) {
    return {tensor.shape, {run_of(tensor)}};
  }

  void accumulate(Waiting batch) {
    const Role role = value(batch.firsts[0].value).role;
    OpPtr op = make_op<AccumulateMetrics>();
    std::vector<BatchedOperand> sums;
    if (role == Role::Metric) {
      const std::optional<TensorView> totals = totals_for(batch.firsts[0].value);
      if (!totals) return;
      sums = {shared(*totals)};
    } else {
      std::vector<int> parameters;
      for (const TileId& first : batch.firsts) {
        sums.push_back(shared(sums_of(first)));
        parameters.push_back(value(first.value).parameter);
      }
      const auto [lowest, highest] = std::ranges::minmax(parameters);
      sums.push_back(shared(faults({lowest, highest + 1}, false)));
      for (int& number : parameters) number -= lowest;
      op = accumulator(batch.firsts, parameters);
      if (role != Role::BatchStatistic) batch.tiles.push_back(shared(control()));
    }
    Instruction& instruction = emit_batched(emit(), op, batch.grains, 1, batch.tiles, sums);
    instruction.accumulations = batch.firsts;
    instruction.accumulated_grains = batch.grains;
    instruction.is_aside = runs_aside();
  }

  OpPtr accumulator(const std::vector<TileId>& firsts, const std::vector<int>& parameters) const {
    if (value(firsts[0].value).role == Role::BatchStatistic)
      return make_op<AccumulateStats>(microbatch().samples(firsts[0].grain), parameters);
    std::vector<AccumulateGrad::Term> terms;
    terms.reserve(firsts.size());
    for (size_t i = 0; i < firsts.size(); ++i)
      terms.push_back({parameter(firsts[i].value).uses, parameters[i]});
    return make_op<AccumulateGrad>(terms);
  }

  std::map<std::pair<Role, int>, Waiting> waiting_;  ///< by the first grain too
};

}  // namespace

std::unique_ptr<NodeWriter> batch_writer(Microbatch& microbatch,
                                         const ShardPrefetcher& prefetcher) {
  return std::make_unique<BatchWriter>(microbatch, prefetcher);
}

}  // namespace isotrain
