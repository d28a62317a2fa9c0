#include <map>

#include "ir/ops/attention.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/layer_norm.h"
#include "ir/ops/pool.h"
#include "sim/pytorch/eager.h"

namespace isotrain {

namespace {

/// The bytes of one sample that autograd keeps for a block's backward pass, by value.
using Saved = std::map<ValueId, int64_t>;

Saved read_backwards(const Graph& graph, const Block& block) {
  Saved saved;
  for (const Node& node : block.backward) {
    for (const ValueId id : node.inputs) {
      const Value& value = graph.values[id];
      if (value.role == Role::Activation && value.per_sample) saved[id] = value.tile(0, 1).bytes();
    }
  }
  return saved;
}

/// Where PyTorch's op keeps something else than isotrain's.
void save_as_pytorch(const Graph& graph, const Node& node, const Eager& eager, Saved& kept) {
  const auto shape = [&](ValueId id) { return graph.values[id].tile(0, 1); };
  const ValueId x = node.inputs[0];
  if (const auto* norm = node.op_as<BatchNorm>(); norm != nullptr && norm->relu) {
    kept[node.outputs[0]] = shape(x).bytes();
    if (graph.values[node.outputs.back()].tiles[0].type == DType::U8)
      kept.erase(node.outputs.back());
  }
  if (const auto* norm = node.op_as<BatchNorm>(); norm != nullptr && norm->activation)
    kept[node.outputs[1]] = shape(x).bytes();  // the activation's argument
  if (node.op_as<LayerNorm>() != nullptr) kept[x] = 4 * shape(x).elements();
  if (node.op_as<MaxPool>() != nullptr)
    kept[node.outputs[1]] = 8 * shape(node.outputs[1]).elements();
  if (const auto* attention = node.op_as<Attention>();
      attention != nullptr && eager.unfused_attention) {
    const int64_t scores = shape(x).sample_elements() / 3 / attention->head_width * shape(x).w;
    kept[node.outputs[1]] = scores * (is_16_bit(shape(x).type) ? 6 : 4);
  }
}

Saved saved_by(const Graph& graph, const Block& block, const Eager& eager) {
  if (block.backward.empty()) return {};
  Saved saved = read_backwards(graph, block);
  // Of those, only what the forward pass has seen.
  Saved kept;
  for (const Node& node : block.forward) {
    for (const auto* ids : {&node.inputs, &node.outputs}) {
      for (const ValueId id : *ids) {
        if (saved.contains(id)) kept.emplace(id, saved[id]);
      }
    }
    if (!node.inputs.empty()) save_as_pytorch(graph, node, eager, kept);
  }
  return kept;
}

int64_t sum_of(const Saved& saved) {
  int64_t bytes = 0;
  for (const auto& entry : saved) bytes += entry.second;
  return bytes;
}

int64_t activation_bytes(const Plan& plan, const Graph& graph, const Eager& eager) {
  const auto elements = [&](ValueId id) { return graph.values[id].tile(0, 1).elements(); };
  const int64_t stream_bytes = has_wide_stream(*plan.network) ? 4 : bytes_of(plan.network->type);
  Saved all{{graph.inputs[0].value, 4 * elements(graph.inputs[0].value)}};
  int64_t passing = 0;
  for (int index = 0; index < count_of(graph.blocks); ++index) {
    const Block& block = graph.blocks[index];
    Saved streams;
    for (const ValueId id : block.inputs) streams[id] = stream_bytes * elements(id);
    Saved own = saved_by(graph, block, eager);
    if (recomputes_foreign(plan.layout.recompute, index, count_of(graph.blocks))) {
      passing = std::max(passing, sum_of(own));
      own = streams;
    }
    all.merge(own);
    // Without a backward pass, an op's operands and the block's input are all that is alive.
    for (const Node& node : block.forward) {
      if (!block.backward.empty()) break;
      passing =
          std::max(passing, 2 * graph.values[node.outputs[0]].tile(0, 1).bytes() + sum_of(streams));
    }
  }
  return sum_of(all) + passing;
}

}  // namespace

MemoryUse eager_memory(const Plan& plan, const Eager& eager) {
  const Network& network = *plan.network;
  const Batch& batch = plan.programs[0].batch;
  const ParamStore& store = plan.states[0].weights;
  const int64_t trained = batch.training ? 4 * network.trained_weights() / store.shards : 0;
  const auto states = count_of(store.optimizer_state);
  MemoryUse use;
  use.weights = 4 * network.weights() / store.shards;
  use.gradients = trained * (plan.mesh().dp > 1 && store.shards == 1 ? 2 : 1);  // DDP's buckets
  use.optimizer = trained * (states + (store.average.exists() ? 1 : 0));
  use.activations = batch.grains[0] * activation_bytes(plan, plan.graph(batch), eager);
  // Autocast keeps its copies of the weights until the backward pass has used them.
  if (is_16_bit(network.type)) use.weights += 2 * network.weights();
  // FSDP holds a block's weights, the next one's, and a whole gradient.
  for (const Unit& unit : store.units) {
    if (store.shards > 1) use.workspace = std::max(use.workspace, 12 * unit.pages * kPageElements);
  }
  use.workspace +=
      static_cast<int64_t>((eager.allocator - 1) * static_cast<double>(use.activations));
  // Adam's denominators exist once the activations are gone.
  if (states == 2) use.workspace = std::max(use.workspace, trained - use.activations);
  return use;
}

}  // namespace isotrain
