#include <fmt/format.h>

#include <utility>

#include "compiler/emit/division.h"
#include "compiler/emit/node_writer.h"
#include "ir/ops/fused_conv.h"
#include "ir/optim/step_ops.h"
#include "ir/scratch/conv.h"

namespace isotrain {

namespace {

class TileWriter final : public NodeWriter {
 public:
  using NodeWriter::NodeWriter;

  void write(const Node& node) override {
    const Division division(microbatch(), node, slices_of(node).size());
    if (division.by != By::Nodes) return write_task(node, division.by);
    if (waiting_ != nullptr && waiting_flops_ == division.flops) {
      write_task(*std::exchange(waiting_, nullptr), By::Nodes, 0, 2);
      return write_task(node, By::Nodes, 1, 2);
    }
    finish_block();
    waiting_ = &node;
    waiting_flops_ = division.flops;
  }

  void finish_block() override {
    if (waiting_ != nullptr) write_task(*std::exchange(waiting_, nullptr), By::Grains);
  }

 private:
  using By = Division::By;

  /// With fewer rows, packing a weight takes a noticeable share of a product's time.
  static constexpr int64_t kFewRows = 1024;

  /// As one of so many `tasks`, which the threads do side by side.
  void write_task(const Node& node, By by, int task = 0, int tasks = 1) {
    const Range slices = slices_of(node);
    const Range grains = microbatch().own_grains(node.outputs[0]);
    const bool merges = merges_grains(node, slices, grains);
    if (by == By::Slices) tasks = slices.size();
    shares_sums_ = grains.size() > 1 && emit().plan().threads() > 1 && by != By::Weights;
    for (int slice = slices.begin; slice < slices.end; ++slice) {
      if (by == By::Slices) task = slice - slices.begin;
      if (merges) {
        emit().take_tile(0, 1);
        emit().kernel(node.op, merged(node, node.inputs, slice, grains),
                      merged(node, node.outputs, slice, grains));
      }
      for (int grain = grains.begin; !merges && grain < grains.end; ++grain) {
        by == By::Weights
            ? emit().take_tile(0, 1)
            : emit().take_tile((grain - grains.begin) * tasks + task, grains.size() * tasks);
        write_tile(node, slice, grain);
      }
    }
    emit().release_temporaries();
  }

  Range slices_of(const Node& node) const {
    return node.takes_all_slices ? Range{0, 1} : microbatch().slices(node.outputs[0]);
  }

  /// Whether one product takes all grains, and so packs its weight once. They must lie side by
  /// side.
  bool merges_grains(const Node& node, Range slices, Range grains) {
    const Conv* conv = conv_of(node.op.get());
    if (conv == nullptr || conv->pass == Conv::Pass::WeightGradient || grains.size() < 2)
      return false;
    const auto has_no_gap = [&](const TileId& id) {
      const Value& of = value(id.value);
      if (of.role != Role::Activation) return of.role == Role::Parameter;
      const TensorView tile = microbatch().tile(id.value, id.slice, id.grain);
      return of.per_sample && tile.operand.bytes == tile.shape.bytes();
    };
    for (int slice = slices.begin; slice < slices.end; ++slice) {
      for (int grain = grains.begin; grain < grains.end; ++grain) {
        if (!std::ranges::all_of(tiles_of(node, node.inputs, slice, grain), has_no_gap) ||
            !std::ranges::all_of(tiles_of(node, node.outputs, slice, grain), has_no_gap))
          return false;
      }
      // More samples never lead away from Winograd's method, which alone depends on their number.
      Shape first = merged(node, {node.inputs[0]}, slice, grains)[0].shape;
      Shape result = merged(node, {node.outputs[0]}, slice, grains)[0].shape;
      if (conv->pass == Conv::Pass::InputGradient) std::swap(first, result);
      if (result.rows() > kFewRows * grains.size() ||
          conv_method(conv->window, first, result) == ConvMethod::Winograd)
        return false;
    }
    return true;
  }

  std::vector<TensorView> merged(const Node& node, const std::vector<ValueId>& ids, int slice,
                                 Range grains) {
    const std::vector<TileId> firsts = tiles_of(node, ids, slice, grains.begin);
    std::vector<TensorView> views = operands(firsts);
    for (size_t i = 0; i < views.size(); ++i) {
      if (!value(firsts[i].value).per_sample) continue;
      for (int grain = grains.begin + 1; grain < grains.end; ++grain)
        views[i].shape.n += microbatch().samples(grain);
      views[i].operand.bytes = views[i].shape.bytes();
    }
    return views;
  }

  std::vector<TileId> tiles_of(const Node& node, const std::vector<ValueId>& ids, int slice,
                               int grain) const {
    std::vector<TileId> tiles;
    for (const ValueId id : ids) {
      const int count = node.takes_all_slices ? count_of(value(id).tiles) : 1;
      for (int i = 0; i < count; ++i) tiles.push_back({id, slice + i, grain});
    }
    return tiles;
  }

  std::vector<TensorView> operands(const std::vector<TileId>& tiles) {
    std::vector<TensorView> views;
    views.reserve(tiles.size());
    for (size_t i = 0; i < tiles.size(); ++i) {
      if (const std::optional<TensorView> stored = stored_tile(tiles[i])) {
        views.push_back(*stored);
        continue;
      }
      const auto [id, slice, grain] = tiles[i];
      const bool is_second = i > 0 && tiles[i - 1].value == id;  // slice of a value
      const Shape shape = value(id).tile(slice, microbatch().samples(grain));
      views.push_back(
          {emit().temporary(fmt::format("v{}{}", id, is_second ? "'" : ""), shape.bytes()), shape});
    }
    return views;
  }

  void write_tile(const Node& node, int slice, int grain) {
    std::vector<TensorView> inputs = operands(tiles_of(node, node.inputs, slice, grain));
    const std::vector<TileId> results = tiles_of(node, node.outputs, slice, grain);
    if (const auto* fused = node.op_as<FusedConv>();
        fused != nullptr && fused->epilogue == FusedConv::Epilogue::Deposit) {
      inputs.push_back(control());
      emit().kernel(node.op, inputs, sums_and_faults(results, true)).accumulations = results;
      return;
    }
    const std::vector<TensorView> outputs = operands(results);
    emit().kernel(node.op, inputs, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (value(results[i].value).accumulated()) accumulate(results[i], outputs[i]);
    }
  }

  /// Of tiles of one value.
  std::vector<TensorView> sums_and_faults(const std::vector<TileId>& tiles,
                                          bool keep_shape = false) const {
    std::vector<TensorView> outputs;
    outputs.reserve(tiles.size() + 1);
    for (const TileId& tile : tiles) outputs.push_back(sums_of(tile, keep_shape));
    const int number = value(tiles[0].value).parameter;
    outputs.push_back(faults({number, number + 1}, outputs[0].operand.commutes));
    for (size_t i = 0; !shares_sums_ && i < tiles.size(); ++i) outputs[i].operand.commutes = false;
    return outputs;
  }

  void accumulate(const TileId& id, const TensorView& tile) {
    const Role role = value(id.value).role;
    if (role == Role::Metric) {
      if (const auto totals = totals_for(id.value))
        emit().kernel(make_op<AccumulateMetrics>(), {tile}, {*totals}).accumulations = {id};
    } else if (role == Role::BatchStatistic) {
      const OpPtr op = make_op<AccumulateStats>(microbatch().samples(id.grain));
      emit().kernel(op, {tile}, sums_and_faults({id})).accumulations = {id};
    } else {
      const OpPtr op = make_op<AccumulateGrad>(parameter(id.value).uses);
      emit().kernel(op, {tile, control()}, sums_and_faults({id})).accumulations = {id};
    }
  }

  const Node* waiting_ = nullptr;  ///< for another node to run beside
  double waiting_flops_ = 0;
  bool shares_sums_ = false;  ///< whether threads add different grains of this node at once
};

}  // namespace

std::unique_ptr<NodeWriter> tile_writer(Microbatch& microbatch, const ShardPrefetcher& prefetcher) {
  return std::make_unique<TileWriter>(microbatch, prefetcher);
}

}  // namespace isotrain
