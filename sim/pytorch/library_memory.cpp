#include <map>

#include "ir/ops/attention.h"
#include "ir/ops/conv.h"
#include "ir/ops/gelu.h"
#include "ir/primitives/matmul.h"
#include "sim/pytorch/decoder.h"
#include "sim/pytorch/eager.h"

namespace isotrain {

namespace {

/// The bytes that one sample leaves on a TP rank.
class SavedTensors {
 public:
  SavedTensors(const Plan& plan, const Eager& eager, const Library& library)
      : plan_(plan), eager_(eager), library_(library), graph_(plan.graph(plan.programs[0].batch)) {}

  /// What autograd keeps for a block's backward pass, and what only that pass has for a while.
  std::pair<int64_t, int64_t> of(int index) {
    const Block& block = graph_.blocks[index];
    kept_.clear();
    passing_ = 0;
    for (const Node& node : block.forward) {
      if (node.kind == NodeKind::Compute && !node.inputs.empty()) keep_for(node);
    }
    int64_t all = 0;
    for (const auto& entry : kept_) all += entry.second;
    if (block.backward.empty()) return {0, all};
    if (!recomputes_foreign(plan_.layout.recompute, index, count_of(graph_.blocks)))
      return {all, passing_};
    int64_t inputs = 0;
    for (const ValueId id : block.inputs) inputs += bytes(id);
    return {inputs, all + passing_};
  }

 private:
  Shape shape(ValueId id) const { return graph_.values[id].tile(0, 1); }

  int64_t bytes(ValueId id) const {
    const Value& value = graph_.values[id];
    if (value.role != Role::Activation || !value.per_sample) return 0;
    return shape(id).bytes() /
           (value.sharding == Sharding::Replicated ? sequence_shards(plan_) : 1);
  }

  void keep(ValueId id) {
    kept_.emplace(id, bytes(id));
    passing_ = std::max(passing_, bytes(id));  // its gradient
  }

  void keep_for(const Node& node) {
    const ValueId x = node.inputs[0];
    if (const auto* op = node.op_as<LibraryOp>()) {
      keep(x);
      if (op->kind == LibraryOp::Kind::Rotary) kept_[node.outputs[0]] = 0;
      if (op->kind != LibraryOp::Kind::CrossEntropy || library_.fuses_loss) return;
      kept_[x] = 4 * shape(x).elements();
      passing_ = std::max(passing_, 2 * bytes(x));
    } else if (const auto* attention = node.op_as<Attention>()) {
      keep(x);
      keep(node.outputs[0]);
      if (eager_.unfused_attention) keep_scores(*attention, node);
    } else if (node.op_as<Dropout>() != nullptr) {
      kept_[x] = bytes(x) / bytes_of(shape(x).type);  // its mask
    } else if (node.op->flops(graph_.kernel(node, 0, 1).tiles) > 0 ||
               node.norm() != Op::Norm::None || node.op_as<Gelu>() != nullptr) {
      keep(x);
    }
  }

  /// The softmax's result, and under dropout its mask and result too.
  void keep_scores(const Attention& attention, const Node& node) {
    const Shape qkv = shape(node.inputs[0]);
    const int64_t scores = qkv.elements() / 3 / attention.head_width * qkv.w;
    const int64_t size = bytes_of(qkv.type);
    const int64_t all = scores * (size + (attention.extras.dropout > 0 ? size + 1 : 0) +
                                  (library_.fuses_softmax ? 0 : 4));
    kept_[node.outputs[1]] = eager_.recomputes_scores ? 0 : all;
    passing_ = std::max(passing_, 2 * size * scores + (eager_.recomputes_scores ? all : 0));
  }

  const Plan& plan_;
  const Eager& eager_;
  const Library& library_;
  const Graph& graph_;
  std::map<ValueId, int64_t> kept_;
  int64_t passing_ = 0;
};

/// The most that a stage has of all the microbatches in flight, for each sample of one.
int64_t peak_activations(const Plan& plan, SavedTensors saved, int stage) {
  using Pass = PipelineAction::Pass;
  std::map<int, std::pair<int64_t, int64_t>> chunks;
  int64_t alive = 0;
  int64_t peak = 0;
  for (const PipelineAction& action : plan.programs[0].schedule.orders[stage]) {
    const auto [entry, is_new] = chunks.try_emplace(action.chunk);
    auto& [kept, passing] = entry->second;
    const Range blocks = plan.placement.blocks(action.chunk);
    for (int block = blocks.begin; is_new && block < blocks.end; ++block) {
      const auto [own, more] = saved.of(block);
      kept += own;
      passing = std::max(passing, more);
    }
    if (action.pass == Pass::Forward) alive += kept;
    peak = std::max(peak, alive + passing);
    if (action.pass == Pass::Backward || action.pass == Pass::WeightGradient) alive -= kept;
  }
  return peak;
}

}  // namespace

MemoryUse library_memory(const Plan& plan, const Eager& eager, const Library& library, int stage) {
  const RankState& state = plan.state({.stage = stage});
  const ParamStore& store = state.weights;
  const Batch& batch = plan.programs[0].batch;
  const int64_t size = bytes_of(plan.network->type);
  const int64_t owned = store.owned_pages * kPageElements;
  const int64_t held = owned * store.shards;
  const int64_t summed = store.sums.whole ? held : owned;
  MemoryUse use;
  use.weights =
      size * ((store.values.whole ? held : owned) + state.frozen_weights.pages() * kPageElements);
  if (batch.training) {
    use.gradients = std::max<int64_t>(library.gradient_bytes, size) * summed;
    use.optimizer = 4 * owned * (count_of(store.optimizer_state) + (size < 4 ? 1 : 0));
  }
  use.activations = batch.grains[0] * peak_activations(plan, {plan, eager, library}, stage);
  // Streamed state has a block's weights, the next one's, and a whole gradient.
  for (const Unit& unit : store.units) {
    if (!store.sums.whole)
      use.workspace = std::max(use.workspace, 3 * size * unit.pages * kPageElements);
  }
  use.workspace +=
      static_cast<int64_t>((eager.allocator - 1) * static_cast<double>(use.activations));
  // The update has gradients of 16 bits in fp32, once the activations are gone.
  if (batch.training && library.gradient_bytes < 4 && size < 4)
    use.workspace = std::max(use.workspace, 4 * owned - use.activations);
  return use;
}

}  // namespace isotrain
