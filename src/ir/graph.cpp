#include "ir/graph.h"

#include <algorithm>

namespace isotrain {

Shape Value::tile(int slice, int64_t samples) const {
  Shape shape = tiles.at(sharding == Sharding::Replicated ? 0 : slice);
  if (per_sample) shape.n = samples;
  return shape;
}

Shape Value::whole() const {
  if (sharding != Sharding::Sharded) return tiles[0];
  int64_t total = 0;
  for (const Shape& shape : tiles) total += shape.dim(axis);
  Shape all = tiles[0];
  all.c = total;
  return axis == -1 ? all : tiles[0].with_dim(axis, total);
}

std::vector<int> Graph::count_reads(std::span<const Block> within) const {
  std::vector<int> reads(values.size());
  for (const Block& block : within) {
    for (const auto* nodes : {&block.forward, &block.backward}) {
      for (const Node& node : *nodes) {
        for (const ValueId id : node.inputs) ++reads[id];
      }
    }
    for (const auto* ids : {&block.outputs, &block.input_gradients}) {
      for (const ValueId id : *ids) ++reads[id];
    }
  }
  ++reads[logits];
  return reads;
}

ValueId Graph::add(Value value) {
  values.push_back(std::move(value));
  return count_of(values) - 1;
}

ValueId Graph::input(std::string_view name) const {
  const auto found = std::ranges::find(inputs, name, &Input::name);
  return found == inputs.end() ? kNoValue : found->value;
}

bool Graph::is_input(ValueId id) const { return std::ranges::count(inputs, id, &Input::value) > 0; }

int Graph::slices(const Node& node) const { return count_of(values[node.outputs[0]].tiles); }

Kernel Graph::kernel(const Node& node, int slice, int64_t samples) const {
  Kernel result{node.op, {}};
  for (const ValueId id : node.inputs)
    result.tiles.inputs.push_back(values[id].tile(slice, samples));
  for (const ValueId id : node.outputs) {
    result.tiles.outputs.push_back(values[id].tile(slice, samples));
  }
  return result;
}

int64_t Network::weights() const {
  int64_t total = 0;
  for (const Parameter& parameter : parameters) {
    if (!parameter.statistic) total += parameter.shape.elements();
  }
  return total;
}

int64_t Network::trained_weights() const {
  int64_t total = 0;
  for (const Parameter& parameter : parameters)
    total += parameter.trains() ? parameter.shape.elements() : 0;
  return total;
}

}  // namespace isotrain
