#include "ir/view_fusion.h"

#include <map>

#include "ir/ops/add.h"
#include "ir/ops/channels.h"
#include "ir/ops/convert.h"
#include "ir/primitives/map.h"

namespace isotrain {

namespace {

class ViewFuser {
 public:
  explicit ViewFuser(const Graph& graph) : graph_(graph), reads_(graph.count_reads(graph.blocks)) {}

  void fuse(Block& block) {
    readers_.clear();
    for (auto* nodes : {&block.forward, &block.backward}) {
      for (Node& node : *nodes) {
        for (const ValueId id : node.inputs)
          readers_[id].push_back({&node, nodes == &block.backward});
      }
    }
    for (Node& node : block.forward) give_to_readers(node, false);
    for (Node& node : block.backward) give_to_readers(node, true);
    sum_gradients(block.backward);
    for (auto* nodes : {&block.forward, &block.backward})
      std::erase_if(*nodes, [](const Node& node) { return node.outputs.empty(); });
  }

 private:
  struct Reader {
    Node* node;
    bool is_backward;
  };

  int64_t elements(ValueId id) const { return graph_.values[id].tiles[0].sample_elements(); }

  bool can_read_through(const Node& reader, ValueId viewed) const {
    const Value& own = graph_.values[viewed];
    const Value& result = graph_.values[reader.outputs[0]];
    const auto* map = reader.op_as<Map>();
    for (size_t i = 0; map != nullptr && i < map->views.size(); ++i) {
      if (reader.inputs[i] == viewed && map->views[i]) return false;
    }
    return reader.op && reader.op->as_map(count_of(reader.inputs)) != nullptr &&
           std::ranges::equal(own.tiles, result.tiles, {}, &Shape::sample_elements,
                              &Shape::sample_elements);
  }

  void give_to_readers(Node& node, bool is_backward) {
    const auto* rearrange = node.op_as<Rearrange>();
    if (rearrange == nullptr || rearrange->is_gradient || only_reshapes(graph_, node)) return;
    const ValueId source = node.inputs[0];
    const ValueId viewed = node.outputs[0];
    // The backward pass is not to keep a large value for the sake of a small part.
    const bool may_be_kept = is_backward || 2 * elements(viewed) >= elements(source);
    const auto suits = [&](const Reader& reader) {
      return can_read_through(*reader.node, viewed) && (may_be_kept || !reader.is_backward);
    };
    const std::vector<Reader>& readers = readers_[viewed];
    if (graph_.values[source].role != Role::Activation || count_of(readers) != reads_[viewed] ||
        !std::ranges::all_of(readers, suits))
      return;
    for (const auto& [reader, backward] : readers) {
      const auto* before = reader->op_as<Map>();
      Map map = before != nullptr ? *before : Map(*reader->op->as_map(count_of(reader->inputs)));
      map.views.resize(reader->inputs.size());
      const auto input = std::ranges::find(reader->inputs, viewed) - reader->inputs.begin();
      map.views[input] = rearrange->view;
      reader->inputs[input] = source;
      reader->op = make_op<Map>(std::move(map));
      ++reads_[source];
    }
    node = {};
  }

  /// The terms of an operand of a sum. Its maker has more than itself only if it may be dropped.
  SumOfViews terms_of(ValueId id, const Node* maker, bool is_first) const {
    if (maker != nullptr && reads_[id] == 1) {
      const auto* sum = maker->op_as<SumOfViews>();
      if (sum != nullptr && is_first && count_of(sum->views) < kMostSummedViews) return *sum;
      const auto* view = maker->op_as<Rearrange>();
      if (view != nullptr && view->is_gradient && !view->view.repeats() &&
          !only_reshapes(graph_, *maker))
        return SumOfViews({view->view});
    }
    return SumOfViews({});
  }

  void sum_gradients(std::vector<Node>& nodes) const {
    std::map<ValueId, Node*> makers;
    for (Node& node : nodes) {
      if (node.outputs.empty()) continue;
      makers[node.outputs[0]] = &node;
      if (node.op_as<Add>() == nullptr || node.inputs.size() != 2 ||
          !graph_.values[node.outputs[0]].has_equal_tiles())
        continue;
      std::vector<StridedView> views;
      std::vector<ValueId> inputs;
      for (const ValueId id : node.inputs) {
        const SumOfViews own = terms_of(id, makers[id], inputs.empty());
        if (own.views.empty()) {
          views.push_back(StridedView::whole(elements(id)));
          inputs.push_back(id);
          continue;
        }
        views.insert(views.end(), own.views.begin(), own.views.end());
        const Node maker = std::exchange(*makers[id], {});
        inputs.insert(inputs.end(), maker.inputs.begin(), maker.inputs.end());
      }
      if (inputs == node.inputs) continue;
      node.op = make_op<SumOfViews>(std::move(views));
      node.inputs = std::move(inputs);
    }
  }

  const Graph& graph_;
  std::vector<int> reads_;
  std::map<ValueId, std::vector<Reader>> readers_;
};

}  // namespace

void fuse_views(Graph& graph) {
  ViewFuser fuser(graph);
  for (Block& block : graph.blocks) fuser.fuse(block);
}

bool only_reshapes(const Graph& graph, const Node& node) {
  if (node.kind != NodeKind::Compute || node.inputs.size() != 1 || node.outputs.size() != 1)
    return false;
  const Value& from = graph.values[node.inputs[0]];
  const Value& to = graph.values[node.outputs[0]];
  if (from.role != Role::Activation || to.role != Role::Activation ||
      from.per_sample != to.per_sample || from.tiles.size() != to.tiles.size() ||
      !from.has_equal_tiles() || !to.has_equal_tiles() || from.tiles[0].type != to.tiles[0].type ||
      from.tiles[0].elements() != to.tiles[0].elements())
    return false;
  if (const auto* rearrange = node.op_as<Rearrange>()) return rearrange->view.keeps_order();
  if (const auto* map = node.op_as<Map>()) return map->program.steps.empty() && map->views.empty();
  return node.op_as<Convert>() != nullptr || node.op_as<Concatenate>() != nullptr ||
         node.op_as<TakeChannels>() != nullptr;
}

}  // namespace isotrain
