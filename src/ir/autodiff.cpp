#include "ir/autodiff.h"

#include "ir/ops/add.h"
#include "ir/ops/convert.h"

namespace isotrain {
namespace {

ValueId append(Graph& graph, Block& block, Node node, Value output) {
  node.outputs = {graph.add(std::move(output))};
  block.backward.push_back(std::move(node));
  return block.backward.back().outputs[0];
}

ValueId add_in_order(Graph& graph, Block& block, const std::vector<ValueId>& terms) {
  ValueId sum = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    sum = append(graph, block, {NodeKind::Compute, make_op<Add>(), {sum, terms[i]}, {}},
                 graph.values[sum]);
  }
  return sum;
}

/// Reduces the terms of a gradient to one value, or to `kNoValue` if there are none. Partial terms
/// are added slice by slice first, so that they climb the slice tree together.
ValueId settle(Graph& graph, Block& block, std::vector<ValueId>& terms) {
  if (terms.empty()) return kNoValue;
  std::vector<ValueId> partial;
  std::vector<ValueId> complete;
  for (const ValueId term : terms) {
    (graph.values[term].sharding == Sharding::Partial ? partial : complete).push_back(term);
  }
  if (!partial.empty()) {
    const ValueId sum = add_in_order(graph, block, partial);
    complete.push_back(append(
        graph, block, {NodeKind::AllReduce, nullptr, {sum}, {}},
        {.tiles = {graph.values[sum].tiles[0]}, .per_sample = graph.values[sum].per_sample}));
  }
  terms = {add_in_order(graph, block, complete)};
  return terms[0];
}

void differentiate(Graph& graph, Block& block, const Node& node, GradientTerms& terms) {
  const ValueId output_gradient = settle(graph, block, terms[node.outputs[0]]);
  if (output_gradient == kNoValue) return;
  if (node.inputs.empty()) return;
  const ValueId input = node.inputs[0];
  if (node.kind == NodeKind::AllReduce) {
    terms[input].push_back(output_gradient);
  } else if (node.kind != NodeKind::Compute) {
    Value gradient = graph.values[input];
    gradient.differentiable = false;
    const NodeKind inverse = node.kind == NodeKind::Split ? NodeKind::AllGather : NodeKind::Split;
    terms[input].push_back(
        append(graph, block, {inverse, nullptr, {output_gradient}, {}}, gradient));
  } else {
    Backward backward(graph, block, node, output_gradient, terms);
    node.op->differentiate(backward);
  }
}

}  // namespace

void Backward::emit(OpPtr op, std::vector<ValueId> operands, const std::vector<int>& gradients_of) {
  if (std::ranges::any_of(gradients_of, [&](int index) { return wants(index); }))
    append_gradients(std::move(op), std::move(operands), gradients_of);
}

ValueId Backward::emit_with(OpPtr op, std::vector<ValueId> operands,
                            const std::vector<int>& gradients_of, Value more) {
  append_gradients(std::move(op), std::move(operands), gradients_of);
  more.differentiable = false;
  return block_.backward.back().outputs.emplace_back(graph_.add(std::move(more)));
}

void Backward::append_gradients(OpPtr op, std::vector<ValueId> operands,
                                const std::vector<int>& gradients_of) {
  Node node{NodeKind::Compute, std::move(op), std::move(operands), {}};
  const int slices = graph_.slices(node_);
  for (const int index : gradients_of) {
    Value gradient = graph_.values[input(index)];
    gradient.differentiable = false;
    if (gradient.role == Role::Parameter)
      gradient.role = wants(index) ? Role::Gradient : Role::Discarded;
    if (slices > 1 && gradient.sharding == Sharding::Replicated) {  // every slice read it
      gradient.sharding = Sharding::Partial;
      gradient.tiles.assign(slices, Shape(gradient.tiles[0]));
    }
    const bool flows_on = wants(index) && !gradient.accumulated();
    node.outputs.push_back(graph_.add(std::move(gradient)));
    if (flows_on) terms_[input(index)].push_back(node.outputs.back());
  }
  block_.backward.push_back(std::move(node));
}

ValueId Backward::intermediate(OpPtr op, std::vector<ValueId> operands,
                               const std::function<void(Shape&)>& reshape) {
  Value result = value(output(0));
  result.differentiable = false;
  if (reshape) std::ranges::for_each(result.tiles, std::cref(reshape));
  return append(graph_, block_, {NodeKind::Compute, std::move(op), std::move(operands), {}},
                result);
}

void Backward::pass_gradient_to(int index) {
  if (wants(index)) terms_[input(index)].push_back(output_gradient_);
}

void add_backward(Graph& graph, ValueId output, ValueId output_gradient) {
  GradientTerms terms(graph.values.size());
  terms[output] = {output_gradient};
  std::vector<ValueId> incoming;
  for (auto block = graph.blocks.rbegin(); block != graph.blocks.rend(); ++block) {
    block->output_gradients = incoming;
    for (auto node = block->forward.rbegin(); node != block->forward.rend(); ++node) {
      differentiate(graph, *block, *node, terms);
    }
    std::vector<ValueId>& outgoing = block->input_gradients;
    for (const ValueId input : block->inputs) {
      ValueId gradient = settle(graph, *block, terms[input]);
      if (gradient == kNoValue) continue;
      // Whatever arrives or leaves has a buffer of its own.
      if (std::ranges::count(incoming, gradient) + std::ranges::count(outgoing, gradient) > 0) {
        gradient = append(graph, *block, {NodeKind::Compute, make_op<Convert>(), {gradient}, {}},
                          graph.values[gradient]);
        terms[input] = {gradient};
      }
      outgoing.push_back(gradient);
    }
    incoming = outgoing;
  }
}

}  // namespace isotrain
