#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/errors.h"
#include "compiler/passes/passes.h"

namespace isotrain {

namespace {

/// The forward nodes whose outputs the backward nodes need, directly or through each other.
std::vector<Node> needed_nodes(const Block& block, bool only_layer_norms) {
  std::unordered_set<ValueId> needed;
  for (const Node& node : block.backward) needed.insert(node.inputs.begin(), node.inputs.end());
  std::vector<Node> nodes;
  for (size_t i = block.forward.size(); i-- > 0;) {
    const Node& node = block.forward[i];
    if (only_layer_norms && node.norm() != Op::Norm::OfRows) continue;
    if (std::ranges::none_of(node.outputs, [&](ValueId id) { return needed.contains(id); }))
      continue;
    needed.insert(node.inputs.begin(), node.inputs.end());
    nodes.push_back(node);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

/// Starts the block's backward pass with copies of some forward nodes. The copies accumulate
/// nothing, so statistics and scores count once.
void recompute_block(Graph& graph, Block& block, std::vector<Node> nodes) {
  std::unordered_map<ValueId, ValueId> copies;
  for (Node& node : nodes) {
    for (ValueId& id : node.outputs) {
      Value copy = graph.values[id];
      if (copy.accumulated()) copy.role = Role::Discarded;
      id = copies.emplace(id, graph.add(std::move(copy))).first->second;
    }
  }
  block.backward.insert(block.backward.begin(), nodes.begin(), nodes.end());
  for (Node& node : block.backward) {
    for (ValueId& id : node.inputs) {
      if (const auto copy = copies.find(id); copy != copies.end()) id = copy->second;
    }
  }
}

}  // namespace

std::shared_ptr<const Network> with_recomputation(std::shared_ptr<const Network> network,
                                                  const Layout& layout,
                                                  const std::optional<ForeignRules>& foreign) {
  const BlockSet& recompute = layout.recompute;
  if (!recompute.any() && (foreign || !shards_activations(layout, TpMode::Slices))) return network;
  auto changed = std::make_shared<Network>(*network);
  Graph& graph = changed->training;
  const int blocks = count_of(graph.blocks);
  recompute.require_within(blocks, "--recompute");
  const std::vector<TpMode> modes = tp_modes(layout, blocks);
  for (int i = 0; i < blocks; ++i) {
    Block& block = graph.blocks[i];
    if (foreign && recomputes_foreign(recompute, i, blocks) && !block.backward.empty()) {
      recompute_block(
          graph, block,
          foreign->recomputes_whole_blocks ? block.forward : needed_nodes(block, false));
    } else if (!foreign && (recompute.contains(i) || shards_activations(layout, modes[i]))) {
      recompute_block(graph, block, needed_nodes(block, !recompute.contains(i)));
    }
  }
  return changed;
}

}  // namespace isotrain
