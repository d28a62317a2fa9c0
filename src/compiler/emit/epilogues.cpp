#include "compiler/emit/epilogues.h"

#include <optional>

#include "ir/ops/add.h"
#include "ir/ops/bias.h"
#include "ir/ops/gelu.h"
#include "ir/scratch/conv.h"

namespace isotrain {

namespace {

using Epilogue = FusedConv::Epilogue;

bool takes_epilogues(ConvMethod method) {
  return method == ConvMethod::Pointwise || method == ConvMethod::Winograd;
}

class Fuser {
 public:
  Fuser(const Network& network, const Graph& graph, const Block& block,
        const EpilogueOptions& options)
      : network_(network),
        graph_(graph),
        options_(options),
        readers_(graph.count_reads({&block, 1})) {}

  /// A fused node stands where the last of its parts stood, since only there are all inputs ready.
  void fuse(std::vector<Node>& nodes) {
    for (size_t i = 0; i < nodes.size(); ++i) {
      const auto* conv = nodes[i].op_as<Conv>();
      const auto method = conv == nullptr || conv->tf32 ? std::nullopt : method_of(*conv, nodes[i]);
      if (!method) continue;
      FusedConv op(*conv, CutAxis::None, Epilogue::None);
      Node node = nodes[i];
      std::span rest = std::span(nodes).subspan(i);
      join_slices(*method, op, node, rest);
      std::optional<Node> after;
      if (op.conv.pass == Conv::Pass::WeightGradient) {
        if (*method != ConvMethod::Patches) add_deposit(op, node);
      } else if (takes_epilogues(*method) && (op.cut == CutAxis::None || op.sums_slices())) {
        after = add_epilogue(*method, op, node, rest);
      }
      if (op.cut == CutAxis::None && op.epilogue == Epilogue::None) continue;
      node.op = make_op<FusedConv>(op);
      rest.front() = std::move(node);
      if (after) nodes.insert(nodes.end() - std::ssize(rest) + 1, std::move(*after));
    }
    for (Node& node : nodes) {
      if (options_.takes_slices_together && node.kind == NodeKind::Split) read_whole(node, nodes);
    }
    std::erase_if(nodes, [](const Node& node) { return node.outputs.empty(); });
  }

 private:
  const Value& value(ValueId id) const { return graph_.values[id]; }

  /// If all tiles have the same.
  std::optional<ConvMethod> method_of(const Conv& conv, const Node& node) const {
    const ConvMethod method =
        conv_method(conv, graph_.kernel(node, 0, options_.grains.front()).tiles);
    for (int slice = 0; slice < graph_.slices(node); ++slice) {
      for (const int samples : options_.grains) {
        if (conv_method(conv, graph_.kernel(node, slice, samples).tiles) != method) return {};
      }
    }
    return method;
  }

  /// The nodes from the first that reads a value on.
  static std::span<Node> from_reader(std::span<Node> nodes, ValueId id) {
    return {std::ranges::find_if(
                nodes, [&](const Node& node) { return std::ranges::count(node.inputs, id) > 0; }),
            nodes.end()};
  }

  /// Whether a value has two equal slices of its channels.
  bool is_in_halves(ValueId id) const {
    const Value& of = value(id);
    return of.tiles.size() == 2 && of.tiles[0] == of.tiles[1] && of.axis == -1 && of.groups == 1;
  }

  /// Where only a pointwise convolution's gradients read the slices, they read the whole instead.
  void read_whole(Node& split, std::vector<Node>& nodes) const {
    const ValueId dy = split.outputs[0];
    std::vector<Node*> readers;
    for (Node& node : nodes) {
      const Conv* conv = conv_of(node.op.get());
      if (conv == nullptr || conv->tf32 || !conv->window.pointwise() || node.inputs[0] != dy)
        continue;
      const bool is_of_weight =
          conv->pass == Conv::Pass::WeightGradient && value(node.inputs[1]).tiles.size() == 1;
      if (is_of_weight || (conv->pass == Conv::Pass::InputGradient && node.takes_all_slices))
        readers.push_back(&node);
    }
    if (!is_in_halves(dy) || count_of(readers) != readers_[dy]) return;
    for (Node* node : readers) {
      const auto* fused = node->op_as<FusedConv>();
      FusedConv op =
          fused != nullptr ? *fused : FusedConv(*node->op_as<Conv>(), {}, Epilogue::None);
      op.cut = CutAxis::Rows;
      op.has_whole_y = true;
      node->op = make_op<FusedConv>(op);
      node->inputs[0] = split.inputs[0];
      node->takes_all_slices = true;
    }
    split = {};
  }

  /// Takes the place of the node of this kind that alone reads its result.
  bool absorb(NodeKind kind, Node& node, std::span<Node>& rest) const {
    const std::span reader = from_reader(rest, node.outputs[0]);
    if (readers_[node.outputs[0]] != 1 || reader.empty() || reader.front().kind != kind)
      return false;
    node.outputs = reader.front().outputs;
    std::exchange(rest, reader).front() = {};
    return true;
  }

  /// Two slices share a transform or their patches, add their terms in cache, or write the whole.
  void join_slices(ConvMethod method, FusedConv& op, Node& node, std::span<Node>& rest) {
    if (!options_.takes_slices_together || graph_.slices(node) != 2 || method == ConvMethod::Taps)
      return;
    const bool of_weight = op.conv.pass == Conv::Pass::WeightGradient;
    const Value& weight = value(of_weight ? node.outputs[0] : node.inputs[1]);
    if (weight.tiles[0] != weight.tiles[1]) return;
    const ValueId y = op.conv.pass == Conv::Pass::Forward ? node.outputs[0] : node.inputs[0];
    FusedConv both = op;
    both.cut = value(y).sharding == Sharding::Sharded ? CutAxis::Rows : CutAxis::Columns;
    if (both.sums_slices()) {
      if (method == ConvMethod::Patches || !absorb(NodeKind::AllReduce, node, rest)) return;
    } else if (method == ConvMethod::Pointwise) {
      both.has_whole_y = op.conv.pass == Conv::Pass::Forward && is_in_halves(y) &&
                         absorb(NodeKind::AllGather, node, rest);
      if (!both.has_whole_y) return;
    } else if (method == ConvMethod::Patches && both.cut != CutAxis::Rows) {
      return;
    }
    op = both;
    node.takes_all_slices = true;
  }

  void add_deposit(FusedConv& op, const Node& node) const {
    const Value& gradient = value(node.outputs[0]);
    if (!options_.has_exact_sums || gradient.role != Role::Gradient) return;
    op.epilogue = Epilogue::Deposit;
    op.uses = network_.parameters[gradient.parameter].uses;
  }

  Epilogue epilogue_for(ConvMethod method, const FusedConv& op, const Node& next, ValueId result) {
    const bool is_only_reader = readers_[result] == 1;
    if (next.op_as<Add>() != nullptr && next.inputs.size() == 2 && is_only_reader)
      return Epilogue::Residual;
    if (method != ConvMethod::Pointwise || next.inputs[0] != result) return Epilogue::None;
    if (next.op_as<Bias>() != nullptr && is_only_reader)
      return next.inputs.size() == 3 ? Epilogue::BiasResidual : Epilogue::Bias;
    if (op.cut != CutAxis::None) return Epilogue::None;
    if (const auto* gelu = next.op_as<Gelu>(); gelu != nullptr && gelu->has_bias)
      return Epilogue::BiasGelu;
    const auto* gradient = next.op_as<GeluGradient>();
    return gradient != nullptr && gradient->has_bias && is_only_reader ? Epilogue::GeluGradient
                                                                       : Epilogue::None;
  }

  /// Returns the part of the next node's work that needs a node of its own.
  std::optional<Node> add_epilogue(ConvMethod method, FusedConv& op, Node& node,
                                   std::span<Node>& rest) {
    const ValueId result = node.outputs[0];
    const std::span from = from_reader(rest, result);
    if (from.empty() || from.front().kind != NodeKind::Compute ||
        graph_.slices(from.front()) != graph_.slices(node))
      return {};
    const Node& next = from.front();
    op.epilogue = epilogue_for(method, op, next, result);
    if (op.epilogue == Epilogue::None) return {};
    std::ranges::remove_copy(next.inputs, std::back_inserter(node.inputs), result);
    if (op.epilogue != Epilogue::BiasGelu) node.outputs.clear();
    node.outputs.push_back(next.outputs[0]);
    std::exchange(rest, from).front() = {};
    if (op.epilogue != Epilogue::GeluGradient) return {};
    Node bias_gradient{NodeKind::Compute, make_op<SumRows>(), {next.outputs[0]}, {next.outputs[1]}};
    bias_gradient.may_wait = false;  // the node that it comes from could not
    return bias_gradient;
  }

  const Network& network_;
  const Graph& graph_;
  const EpilogueOptions& options_;
  std::vector<int> readers_;
};

}  // namespace

Block with_epilogues(const Network& network, const Graph& graph, Block block,
                     const EpilogueOptions& options) {
  Fuser fuser(network, graph, block, options);
  fuser.fuse(block.forward);
  fuser.fuse(block.backward);
  return block;
}

}  // namespace isotrain
