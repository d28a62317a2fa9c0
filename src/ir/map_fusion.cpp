#include "ir/map_fusion.h"

#include <map>

#include "ir/primitives/map.h"
#include "ir/view_fusion.h"

namespace isotrain {

namespace {

const MapProgram* formula_of(const Node& node) {
  return node.op ? node.op->as_map(count_of(node.inputs)) : nullptr;
}

bool is_map(const Node& node) { return node.op_as<Map>() != nullptr; }

class MapFuser {
 public:
  explicit MapFuser(const Graph& graph) : graph_(graph), reads_(graph.count_reads(graph.blocks)) {}

  /// A fused node stands where the later of its parts stood, since only there are all inputs ready.
  void fuse(std::vector<Node>& nodes) {
    std::map<ValueId, size_t> makers;
    for (size_t i = 0; i < nodes.size(); ++i) {
      for (size_t input = 0; formula_of(nodes[i]) != nullptr && input < nodes[i].inputs.size();) {
        const auto maker = makers.find(nodes[i].inputs[input++]);
        if (maker != makers.end() &&
            absorb(std::span(nodes).subspan(maker->second, i - maker->second + 1)))
          input = 0;
      }
      for (const ValueId id : nodes[i].outputs) makers[id] = i;
    }
    std::erase_if(nodes, [](const Node& node) { return node.outputs.empty(); });
  }

 private:
  bool have_one_shape(ValueId first, ValueId second) const {
    const auto without_type = [](Shape tile) {
      tile.type = DType::F32;
      return tile;
    };
    const Value& one = graph_.values[first];
    const Value& other = graph_.values[second];
    return one.per_sample == other.per_sample &&
           std::ranges::equal(one.tiles, other.tiles, {}, without_type, without_type);
  }

  /// Moves the work of the first node into the last.
  bool absorb(std::span<Node> nodes) {
    Node& first = nodes.front();
    Node& second = nodes.back();
    if (formula_of(first) == nullptr || !(is_map(first) || is_map(second)) ||
        !have_one_shape(first.outputs[0], second.outputs[0]))
      return false;
    const auto is_made = [&](ValueId id) { return std::ranges::count(first.outputs, id) > 0; };
    for (const Node& between : nodes.subspan(1, nodes.size() - 2)) {
      if (std::ranges::any_of(between.inputs, is_made)) return false;
    }

    Node both{NodeKind::Compute, nullptr, {}, second.outputs};
    std::map<ValueId, int> numbers;
    for (const Node* node : {&first, &second}) {
      for (const ValueId id : node->inputs) {
        if (!is_made(id) && numbers.emplace(id, count_of(both.inputs)).second)
          both.inputs.push_back(id);
      }
    }
    MapProgram program{count_of(both.inputs)};
    const auto call = [&](const Node& node) {
      std::vector<int> arguments(node.inputs.size());
      std::ranges::transform(node.inputs, arguments.begin(),
                             [&](ValueId id) { return numbers.at(id); });
      return program.call(*formula_of(node), arguments);
    };
    const std::vector<int> made = call(first);
    for (size_t i = 0; i < made.size(); ++i) {
      const DType type = graph_.values[first.outputs[i]].tiles[0].type;
      numbers[first.outputs[i]] =
          is_16_bit(type)
              ? program.add({MapStep::Kind::Round, static_cast<uint8_t>(type), {made[i]}})
              : made[i];
    }
    program.results = call(second);
    for (size_t i = 0; i < made.size(); ++i) {
      const ValueId id = first.outputs[i];
      if (graph_.values[id].role == Role::Activation &&
          reads_[id] == std::ranges::count(second.inputs, id))
        continue;
      both.outputs.push_back(id);
      program.results.push_back(made[i]);
    }
    const std::vector<ValueId> all = std::exchange(both.inputs, {});
    for (const int kept : program.prune()) both.inputs.push_back(all[kept]);
    if (!program.fits_a_kernel()) return false;

    for (const Node* node : {&first, &second}) {
      for (const ValueId id : node->inputs) --reads_[id];
    }
    for (const ValueId id : both.inputs) ++reads_[id];
    both.op = make_op<Map>(std::move(program));
    second = std::move(both);
    first = {};
    return true;
  }

  const Graph& graph_;
  std::vector<int> reads_;
};

}  // namespace

void fuse_maps(Graph& graph) {
  MapFuser fuser(graph);
  for (Block& block : graph.blocks) {
    fuser.fuse(block.forward);
    fuser.fuse(block.backward);
  }
}

std::shared_ptr<const Network> with_fused_maps(std::shared_ptr<const Network> network) {
  const auto has_map = [](const Block& block) {
    return std::ranges::any_of(block.forward, [](const Node& node) {
      return is_map(node) || node.op_as<Rearrange>() != nullptr;
    });
  };
  if (std::ranges::none_of(network->training.blocks, has_map)) return network;
  const auto fused = std::make_shared<Network>(*network);
  for (Graph* graph : {&fused->training, &fused->evaluation}) {
    fuse_maps(*graph);
    fuse_views(*graph);
  }
  return fused;
}

}  // namespace isotrain
