#include "ir/fusion.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "ir/ops/add.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/bias.h"
#include "ir/ops/dropout.h"
#include "ir/ops/gelu.h"
#include "ir/primitives/map.h"

namespace isotrain {

namespace {

bool is_plain_bias(const Node& node) {
  return node.op_as<Bias>() != nullptr && node.inputs.size() == 2;
}

/// Whether it can add one more input to its result.
bool takes_residual(const Node& node) {
  if (const auto* norm = node.op_as<BatchNorm>())
    return !norm->relu && count_of(node.inputs) == norm->residual_input();
  return is_plain_bias(node) || (node.op_as<Dropout>() != nullptr && node.inputs.size() == 3);
}

/// `first` with the work of `second`, whose input number `operand` is its result.
std::optional<Node> fused(Node first, const Node& second, size_t operand) {
  const auto* norm = first.op_as<BatchNorm>();
  if (second.op_as<Add>() != nullptr && second.inputs.size() == 2 && takes_residual(first)) {
    first.inputs.push_back(second.inputs[1 - operand]);
  } else if (is_relu(second) && norm != nullptr && !norm->relu) {
    first.op = make_op<BatchNorm>(norm->pass, true, norm->epsilon);
  } else if (second.op_as<Gelu>() != nullptr && is_plain_bias(first)) {
    first.op = make_op<Gelu>(true);
  } else {
    return std::nullopt;
  }
  first.outputs[0] = second.outputs[0];
  return first;
}

/// Calls `visit(ValueId&)` wherever a graph without gradients names a value.
template <class Visit>
void for_each_mention(Graph& graph, Visit visit) {
  for (Block& block : graph.blocks) {
    for (Node& node : block.forward) {
      std::ranges::for_each(node.inputs, visit);
      std::ranges::for_each(node.outputs, visit);
    }
    std::ranges::for_each(block.inputs, visit);
    std::ranges::for_each(block.outputs, visit);
  }
  for (Input& input : graph.inputs) visit(input.value);
  visit(graph.logits);
}

class Fusion {
 public:
  explicit Fusion(Graph& graph)
      : graph_(graph), mentions_(graph.values.size()), order_(graph.values.size()) {
    for_each_mention(graph, [&](ValueId id) { ++mentions_[id]; });
    for (ValueId id = 0; id < count_of(order_); ++id) order_[id] = {id};
  }

  void fuse_within(Block& block) {
    std::unordered_map<ValueId, Node*> producers;
    for (Node& node : block.forward) {
      for (size_t operand = 0; operand < node.inputs.size(); ++operand) {
        const auto producer = producers.find(node.inputs[operand]);
        // Named once where it is made, and once here.
        if (producer != producers.end() && mentions_[producer->first] == 2 &&
            absorb(*producer->second, node, operand))
          break;
      }
      producers[node.outputs[0]] = &node;
    }
    std::erase_if(block.forward, [](const Node& node) { return node.outputs.empty(); });
  }

  void renumber() {
    std::vector<ValueId> numbers(graph_.values.size(), kNoValue);
    std::vector<Value> values;
    for (const std::vector<ValueId>& ids : order_) {
      for (const ValueId id : ids) {
        numbers[id] = count_of(values);
        values.push_back(std::move(graph_.values[id]));
      }
    }
    graph_.values = std::move(values);
    for_each_mention(graph_, [&](ValueId& id) { id = numbers[id]; });
  }

 private:
  /// The fused node stands where the second stood, since only there are all of its inputs ready.
  bool absorb(Node& first, Node& second, size_t operand) {
    std::optional<Node> both = fused(first, second, operand);
    if (!both) return false;
    for (const ValueId id : first.outputs) order_[id].clear();
    order_[second.outputs[0]] = both->outputs;
    second = std::move(*both);
    first = {};
    return true;
  }

  Graph& graph_;
  std::vector<int> mentions_;
  std::vector<std::vector<ValueId>> order_;  ///< the values that take each one's place
};

}  // namespace

void fuse(Graph& graph) {
  Fusion fusion(graph);
  for (Block& block : graph.blocks) fusion.fuse_within(block);
  fusion.renumber();
}

}  // namespace isotrain
