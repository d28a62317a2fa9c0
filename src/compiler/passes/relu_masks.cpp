#include <unordered_map>

#include "compiler/passes/passes.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/batched.h"

namespace isotrain {

std::shared_ptr<const Network> with_relu_masks(const Network& network) {
  const auto changed = std::make_shared<Network>(network);
  Graph& graph = changed->training;
  const auto rectifies = [](const Node& node) {
    return node.op_as<BatchNorm>() != nullptr && node.op_as<BatchNorm>()->relu;
  };
  for (Block& block : graph.blocks) {
    std::unordered_map<ValueId, Node*> makers;
    for (Node& node : block.forward) {
      if (rectifies(node)) makers[node.outputs[0]] = &node;
    }
    for (Node& gradient : block.backward) {
      if (!rectifies(gradient)) continue;
      ValueId& y = gradient.inputs.back();
      Value mask{.tiles = graph.values[y].tiles, .sharding = graph.values[y].sharding};
      for (Shape& tile : mask.tiles) {
        tile.c /= pack_elements(tile);
        tile.type = DType::U8;
      }
      std::vector<ValueId>& made = makers.at(y)->outputs;
      y = made.emplace_back(graph.add(std::move(mask)));
    }
  }
  return changed;
}

}  // namespace isotrain
