#include <map>

#include "compiler/passes/passes.h"
#include "ir/ops/batch_norm.h"
#include "ir/primitives/map.h"

namespace isotrain {

namespace {

/// The function of a node, if it is one that networks put after a BatchNorm.
std::optional<Unary> activation_of(const Node& node) {
  const auto* map = node.op_as<Map>();
  if (map == nullptr || map->program.steps.size() != 1) return std::nullopt;
  const MapStep& step = map->program.steps[0];
  const auto op = static_cast<UnaryOp>(step.function);
  const bool is_usual = op == UnaryOp::Silu || op == UnaryOp::HardSwish || op == UnaryOp::Clamp;
  return step.kind == MapStep::Kind::Unary && is_usual ? std::optional(Unary{op, step.a, step.b})
                                                       : std::nullopt;
}

OpPtr with_activation(const Node& node, const Unary& function) {
  BatchNorm norm = *node.op_as<BatchNorm>();
  norm.relu = false;
  norm.activation = function;
  return make_op<BatchNorm>(norm);
}

void fuse_activations(const Graph& graph, const std::vector<int>& reads, Block& block,
                      DeviceKind device) {
  std::map<ValueId, Node*> next;       // that reads a value in the forward pass
  std::map<ValueId, Node*> makers;     // in the backward pass
  std::map<ValueId, Node*> gradients;  // by what their BatchNorms have saved
  for (Node& node : block.forward) {
    if (!node.inputs.empty()) next[node.inputs[0]] = &node;
  }
  for (Node& node : block.backward) {
    makers[node.outputs[0]] = &node;
    if (const auto* norm = node.op_as<BatchNorm>();
        norm != nullptr && norm->pass == BatchNorm::Pass::Gradient)
      gradients[node.inputs[3]] = &node;
  }
  for (Node& node : block.forward) {
    const auto* norm = node.op_as<BatchNorm>();
    if (norm == nullptr || norm->pass != BatchNorm::Pass::Training || node.inputs.size() != 3 ||
        !gradients.contains(node.outputs[1]))
      continue;
    Node& gradient = *gradients[node.outputs[1]];
    if (norm->relu) {
      if (device != DeviceKind::Cpu) continue;  // a GPU keeps a mask
      gradient.op = with_activation(gradient, {UnaryOp::Relu});
      gradient.inputs.back() = node.inputs[2];
      continue;
    }
    const ValueId argument = node.outputs[0];
    Node* slope = makers[gradient.inputs[0]];
    const auto function = next.contains(argument) ? activation_of(*next[argument]) : std::nullopt;
    const auto is_in_packs = [](const Shape& tile) { return tile.c % 8 == 0; };
    if (!function || reads[argument] != 2 || slope == nullptr || slope->inputs.size() != 2 ||
        slope->inputs[1] != argument ||
        !std::ranges::all_of(graph.values[argument].tiles, is_in_packs))
      continue;
    node.op = with_activation(node, *function);
    node.outputs[0] = std::exchange(*next[argument], {}).outputs[0];
    gradient.op = with_activation(gradient, *function);
    gradient.inputs[0] = std::exchange(*slope, {}).inputs[0];
    gradient.inputs.push_back(node.inputs[2]);
  }
  for (auto* nodes : {&block.forward, &block.backward})
    std::erase_if(*nodes, [](const Node& node) { return node.outputs.empty(); });
}

}  // namespace

std::shared_ptr<const Network> with_norm_activations(std::shared_ptr<const Network> network,
                                                     DeviceKind device) {
  if (std::ranges::none_of(network->parameters, &Parameter::statistic)) return network;
  const auto changed = std::make_shared<Network>(*network);
  Graph& graph = changed->training;
  const std::vector<int> reads = graph.count_reads(graph.blocks);
  for (Block& block : graph.blocks) fuse_activations(graph, reads, block, device);
  return changed;
}

}  // namespace isotrain
