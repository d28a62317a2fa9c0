#include "compiler/emit/views.h"

#include <unordered_map>

#include "ir/ops/add.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/batched.h"
#include "ir/ops/bias.h"
#include "ir/ops/convert.h"
#include "ir/ops/fused_conv.h"
#include "ir/ops/layer_norm.h"

namespace isotrain {

namespace {

/// A node while it is being rewritten.
struct Item {
  Node* node;
  int block;
  bool backward;
  ViewedOp viewed;
  /// It only copies its one input, whose view does all the work.
  bool copies = false;
  bool changed = false;
  bool gone = false;

  template <class T>
  const T* op_as() const {
    return dynamic_cast<const T*>(viewed.op.get());
  }
  ValueId result() const { return viewed.outputs[0].value; }
};

bool is_gradient(const BatchNorm& norm) { return norm.pass >= BatchNorm::Pass::Gradient; }

// What the CUDA backend's kernels can do with their operands.

bool reads_sum(const Item& item, int input, bool kept) {
  if (input != 0) return false;
  if (const auto* norm = item.op_as<BatchNorm>()) return !kept || !is_gradient(*norm);
  return item.op_as<LayerNorm>() != nullptr ||
         (!kept && item.op_as<LayerNormGradient>() != nullptr);
}

bool reads_parts(const Item& item, int input) {
  const auto* norm = item.op_as<BatchNorm>();
  if (norm == nullptr) return false;
  if (norm->pass == BatchNorm::Pass::Gradient) return input <= 1;
  return input == 0 || (!is_gradient(*norm) && input == norm->residual_input());
}

bool writes_parts(const Item& item) {
  return item.op_as<BatchNorm>() != nullptr && is_gradient(*item.op_as<BatchNorm>());
}

/// Calls `visit(value)` for each that a view reads, or writes.
template <class Visit>
void for_each_piece(const ValueView& view, Visit visit) {
  if (view.sources.empty()) visit(view.value);
  std::ranges::for_each(view.sources, visit);
}

void write_back(const Item& item) {
  Node& node = *item.node;
  if (item.gone) node = {};
  if (item.gone || !item.changed) return;
  node = {NodeKind::Compute, make_op<ViewedOp>(item.viewed), {}, {}};
  for (const ValueView& view : item.viewed.outputs) {
    for_each_piece(view, [&](ValueId id) { node.outputs.push_back(id); });
    node.inputs.push_back(view.addend);
  }
  for (const ValueView& view : item.viewed.inputs) {
    for_each_piece(view, [&](ValueId id) { node.inputs.push_back(id); });
    node.inputs.insert(node.inputs.end(), {view.bias, view.addend});
    if (view.kept) node.outputs.push_back(view.value);
  }
  std::erase(node.inputs, kNoValue);
}

class Rewriter {
 public:
  Rewriter(const Graph& graph, std::span<Block> blocks, const ViewOptions& options)
      : graph_(graph), options_(options) {
    for (int i = 0; i < count_of(blocks); ++i) take(blocks[i].forward, i, false);
    for (int i = count_of(blocks) - 1; i >= 0; --i) take(blocks[i].backward, i, true);
    for (const auto& ids :
         {blocks.back().outputs, blocks.front().input_gradients, {graph.logits}}) {
      for (const ValueId id : ids) readers_[id].push_back(kElsewhere);
    }
  }

  void run() {
    for (const auto step : {&Rewriter::add_bias_to_product, &Rewriter::make_copy,
                            &Rewriter::fold_into_maker, &Rewriter::fold_into_readers}) {
      for (Item& item : items_) {
        if (!item.gone) (this->*step)(item);
      }
    }
    std::ranges::for_each(items_, write_back);
  }

 private:
  static constexpr int kElsewhere = -1;

  void take(std::vector<Node>& nodes, int block, bool backward) {
    for (Node& node : nodes) {
      for (const ValueId id : node.inputs) readers_[id].push_back(count_of(items_));
      for (const ValueId id : node.outputs) makers_[id] = count_of(items_);
      items_.push_back({&node, block, backward, ViewedOp::of(node)});
    }
  }

  const Value& value(ValueId id) const { return graph_.values[id]; }
  int slices(ValueId id) const { return count_of(value(id).tiles); }

  /// The maker of a value that only `reader` reads, once, if that is in its block and pass.
  Item* sole_maker(ValueId id, const Item& reader) {
    const auto found = makers_.find(id);
    if (found == makers_.end() || readers_[id].size() != 1) return nullptr;
    Item& maker = items_[found->second];
    return !maker.gone && maker.block == reader.block && maker.backward == reader.backward
               ? &maker
               : nullptr;
  }

  bool holds_slices(const Item& item) const {
    return options_.joins_slices &&
           (options_.holds_all_slices || options_.modes[item.block] != TpMode::Slices);
  }

  bool has_equal_parts(ValueId id) const {
    const Value& parts = value(id);
    return parts.axis == -1 && parts.groups == 1 && parts.tiles[0].c % 8 == 0 &&
           parts.has_equal_tiles();
  }

  /// `later` does the work of `earlier` in its own place, and so reads what that has read.
  void replace(Item& later, Item& earlier) {
    const auto from = static_cast<int>(&earlier - items_.data());
    const auto to = static_cast<int>(&later - items_.data());
    for (const ValueId id : earlier.node->inputs) {
      std::ranges::replace(readers_[id], from, to);
      std::ranges::sort(readers_[id], {}, [](int reader) { return static_cast<unsigned>(reader); });
    }
    earlier.gone = later.changed = true;
  }

  void add_bias_to_product(Item& item) {
    if (item.op_as<Bias>() == nullptr || item.viewed.inputs.size() != 2) return;
    Item* maker = sole_maker(item.viewed.inputs[0].value, item);
    const Conv* conv = maker == nullptr ? nullptr : maker->op_as<Conv>();
    if (conv == nullptr || !conv->window.pointwise() ||
        (!conv->tf32 && !is_16_bit(value(item.result()).tiles[0].type)))
      return;
    // cuBLASLt refuses the bias for a single input or output.
    for (const Shape& weight : value(maker->viewed.inputs[1].value).tiles) {
      if (weight.n == 1 || weight.c == 1) return;
    }
    item.viewed.op = make_op<FusedConv>(*conv, CutAxis::None, FusedConv::Epilogue::Bias);
    item.viewed.inputs = {maker->viewed.inputs[0], maker->viewed.inputs[1], item.viewed.inputs[1]};
    replace(item, *maker);
  }

  void make_copy(Item& item) {
    if (slices(item.result()) > 1 || item.node->inputs.empty()) return;
    const std::vector<ValueId>& inputs = item.node->inputs;
    ValueView view{item.result(), {inputs[0]}};
    if (item.op_as<Add>() != nullptr && inputs.size() == 2) {
      view.addend = inputs[1];
    } else if (item.op_as<Bias>() != nullptr) {
      view.bias = inputs[1];
      if (inputs.size() == 3) view.addend = inputs[2];
    } else if (item.node->kind == NodeKind::AllReduce) {
      if (!holds_slices(item) || slices(inputs[0]) > kMostViewedTerms) return;
      Item* maker = sole_maker(inputs[0], item);
      if (maker != nullptr && maker->op_as<Add>() != nullptr &&
          2 * slices(inputs[0]) <= kMostViewedTerms) {
        view.sources = maker->node->inputs;
        replace(item, *maker);
      }
    } else if (item.node->kind != NodeKind::AllGather || !holds_slices(item) ||
               !has_equal_parts(inputs[0])) {
      return;
    }
    item.viewed.op = make_op<Convert>();
    item.viewed.inputs = {view};
    item.copies = item.changed = true;
  }

  /// A gradient is written straight into its slices, or with another term of it added.
  void fold_into_maker(Item& item) {
    if (item.node->kind == NodeKind::Split) {
      Item* maker = sole_maker(item.node->inputs[0], item);
      if (maker == nullptr || !writes_parts(*maker) || !holds_slices(item) ||
          !has_equal_parts(item.result()))
        return;
      std::ranges::find(maker->viewed.outputs, item.node->inputs[0], &ValueView::value)->sources = {
          item.result()};
      item.gone = maker->changed = true;
    } else if (item.node->op_as<Add>() != nullptr && item.copies) {
      for (const int side : {0, 1}) {
        Item* maker = sole_maker(item.node->inputs[side], item);
        if (maker == nullptr || maker->changed || maker->op_as<LayerNormGradient>() == nullptr)
          continue;
        const ValueView sum{.value = item.result(), .addend = item.node->inputs[1 - side]};
        item.viewed = maker->viewed;
        item.viewed.outputs[0] = sum;
        item.copies = false;
        return replace(item, *maker);
      }
    }
  }

  /// The number of the one input as which an item reads a value plainly, or -1.
  static int input_of(const Item& reader, ValueId id) {
    const auto is_plain = [&](const ValueView& view) {
      return view.value == id && view.sources.empty();
    };
    const std::vector<ValueView>& inputs = reader.viewed.inputs;
    if (std::ranges::count_if(inputs, is_plain) != 1 ||
        std::ranges::count(reader.viewed.outputs, id, &ValueView::addend) > 0)
      return -1;
    return static_cast<int>(std::ranges::find_if(inputs, is_plain) - inputs.begin());
  }

  bool may_move(const Item& item, int reader) const {
    if (reader == kElsewhere) return false;
    const int block = items_[reader].block;
    return block == item.block ||
           (options_.modes[block] == options_.modes[item.block] &&
            (item.viewed.inputs[0].bias == kNoValue || !options_.streams_weights));
  }

  void fold_into_readers(Item& item) {
    if (!item.copies) return;
    ValueView view = item.viewed.inputs[0];
    const std::vector<int> readers = readers_[view.value];
    if (readers.empty() || !may_move(item, readers[0])) return;
    Item& first = items_[readers[0]];
    const bool only_joins = view.bias == kNoValue && view.addend == kNoValue;
    if (first.backward != item.backward) return;
    if (first.copies) {
      if (only_joins && readers.size() == 1) fold_into_copy(item, first);
    } else if (value(view.sources[0]).sharding == Sharding::Sharded) {
      if (!only_joins) return;  // no norm adds to parts as it reads them
      const auto can = [&](int reader) {
        return may_move(item, reader) &&
               reads_parts(items_[reader], input_of(items_[reader], view.value)) &&
               input_of(items_[reader], view.value) >= 0;
      };
      if (!std::ranges::all_of(readers, can)) return;
      for (const int reader : readers) give(view, items_[reader]);
      item.gone = true;
    } else if (view.kept = readers.size() > 1;
               reads_sum(first, input_of(first, view.value), view.kept)) {
      give(view, first);
      item.gone = true;
    }
  }

  static void give(const ValueView& view, Item& reader) {
    reader.viewed.inputs[input_of(reader, view.value)] = view;
    reader.changed = true;
  }

  void fold_into_copy(Item& item, Item& reader) const {
    ValueView& outer = reader.viewed.inputs[0];
    if (value(outer.sources[0]).sharding != Sharding::Replicated) return;
    if (outer.addend == item.result() && outer.bias == kNoValue)
      std::swap(outer.addend, outer.sources[0]);
    if (outer.sources[0] != item.result()) return;
    outer.sources = item.viewed.inputs[0].sources;
    item.gone = true;
  }

  const Graph& graph_;
  const ViewOptions& options_;
  std::vector<Item> items_;  ///< in the order in which they run
  std::unordered_map<ValueId, std::vector<int>> readers_;
  std::unordered_map<ValueId, int> makers_;
};

}  // namespace

ViewedOp ViewedOp::of(const Node& node) {
  if (const auto* viewed = node.op_as<ViewedOp>()) return *viewed;
  ViewedOp plain;
  plain.op = node.op;
  for (const ValueId id : node.inputs) plain.inputs.push_back({id});
  for (const ValueId id : node.outputs) plain.outputs.push_back({id});
  return plain;
}

void use_views(const Graph& graph, std::span<Block> blocks, const ViewOptions& options) {
  Rewriter(graph, blocks, options).run();
  for (Block& block : blocks) {
    for (auto* nodes : {&block.forward, &block.backward})
      std::erase_if(*nodes, [](const Node& node) { return node.outputs.empty(); });
  }
}

}  // namespace isotrain
