#include "models/file/tp_splits.h"

#include <map>
#include <numeric>

#include "base/errors.h"

namespace isotrain {

namespace {

using Kind = Layer::Kind;

class SplitFinder {
 public:
  SplitFinder(std::vector<Layer>& layers, const std::vector<Value>& values)
      : layers_(layers),
        values_(values),
        follows_input_{true},
        readers_(layers.size() + 1),
        splits_(layers.size()) {
    for (int i = 0; i < count_of(layers); ++i) {
      for (const int value : layers[i].inputs) readers_[value].push_back(i);
      follows_input_.push_back(std::ranges::any_of(
          layers[i].inputs, [&](int value) -> bool { return follows_input_[value]; }));
      for (const auto& weight : layers[i].weights) ++uses_[weight.second.name];
    }
  }

  std::vector<TpSplit> run() {
    bool is_first = true;
    for (int i = 0; i < count_of(layers_); ++i) {
      Layer& layer = layers_[i];
      if (layer.kind != Kind::Product) continue;
      // A model's first and last products are narrow at one end, and not worth a gather.
      const bool is_inner = !std::exchange(is_first, false) && i + 1 < count_of(layers_);
      if (!may_start(i) || (!splits_[i].stays_sharded && !chain_from(i) && !region_from(i) &&
                            !layer.split.value_or(is_inner))) {
        layer.split = false;
        continue;
      }
      layer.split = true;
      if (!splits_[i].stays_sharded) splits_[i].unit = Outputs::sharded(0).unit;
    }
    return splits_;
  }

 private:
  /// All uses of a weight must cut it alike, so those that have several stay whole.
  bool shares_weights(int layer) const {
    return std::ranges::any_of(layers_[layer].weights, [&](const auto& weight) {
      return uses_.at(weight.second.name) > 1;
    });
  }

  bool computes_weight(int layer) const {
    return layers_[layer].kind == Kind::Product && layers_[layer].inputs.size() > 1;
  }

  bool may_start(int layer) const {
    if (layers_[layer].kind != Kind::Product || layers_[layer].split == false ||
        shares_weights(layer))
      return false;
    const int input = layers_[layer].inputs[0];
    return input == 0 || !splits_[input - 1].stays_sharded;
  }

  /// The one layer that reads a layer's output, if slices can go on into it.
  std::optional<int> successor(int layer) const {
    const std::vector<int>& readers = readers_[layer + 1];
    if (readers.size() != 1 || layers_[readers[0]].kind >= Kind::Table ||
        computes_weight(readers[0]) || shares_weights(readers[0]) ||
        !layers_[readers[0]].block.empty())
      return std::nullopt;
    return readers[0];
  }

  bool chain_from(int first) {
    TpSplit split{.unit = Outputs::sharded(0).unit, .stays_sharded = true};
    std::vector starts{first};
    std::vector<int> within;
    std::optional<int> next = successor(first);
    if (next && layers_[*next].kind == Kind::Attention) {
      const Layer& attention = layers_[*next];
      starts.clear();
      for (const int value : attention.inputs) {
        if (value == 0 || !may_start(value - 1) || successor(value - 1) != next) return false;
        if (layers_[value - 1].outputs != layers_[first].outputs) return false;
        starts.push_back(value - 1);
      }
      split.unit = attention.unit;
      split.groups = starts.size() == 1 ? 3 : 1;
      if (layers_[first].outputs % (split.unit * split.groups) != 0) return false;
      if (starts.size() > 1) split.even_units = layers_[first].outputs / split.unit;
      within.push_back(*next);
      next = successor(*next);
    }
    for (; next && layers_[*next].kind == Kind::Channelwise; next = successor(*next)) {
      split.unit = std::lcm(split.unit, layers_[*next].unit);
      if (split.unit > layers_[first].outputs || (split.even_units > 0 && layers_[*next].unit > 1))
        return false;
      within.push_back(*next);
    }
    if (!next || layers_[*next].kind != Kind::Product) return false;
    for (const int start : starts) splits_[start] = split;
    for (const int layer : within) splits_[layer].stays_sharded = true;
    return true;
  }

  /// The layers that are connected to a product's output without passing another product.
  struct Region {
    std::set<int> starts, within, ends;
  };

  /// Nothing if it takes in anything of a sample but its starts' outputs, or has several ends.
  std::optional<Region> region_around(int first) const {
    constexpr size_t kMostLayersInRegion = 256;
    Region region;
    for (std::vector waiting{first}; !waiting.empty();) {
      const int layer = waiting.back();
      waiting.pop_back();
      if (layer < first || readers_[layer + 1].empty() || shares_weights(layer))
        return std::nullopt;
      const bool starts = layers_[layer].kind == Kind::Product;
      if (!(starts ? region.starts : region.within).insert(layer).second) continue;
      for (const int reader : readers_[layer + 1]) {
        if (layers_[reader].kind == Kind::Product) {
          region.ends.insert(reader);
        } else {
          waiting.push_back(reader);
        }
      }
      for (const int value : layers_[layer].inputs) {
        if (!starts && follows_input_[value]) waiting.push_back(value - 1);
      }
      if (region.ends.size() > 1 ||
          region.starts.size() + region.within.size() > kMostLayersInRegion)
        return std::nullopt;
    }
    return region;
  }

  /// Builds a region in two slices, to see whether its primitives need each other's.
  bool needs_no_communication(const Region& region, const std::map<int, TpSplit>& starts) const {
    Builder b(Mode::Training, {.max_tp = 2});
    b.begin_block("", std::vector<ValueId>());
    std::map<int, ValueId> made;
    std::set<int> members = region.within;
    members.insert(region.starts.begin(), region.starts.end());
    for (const int index : members) {
      const Layer& layer = layers_[index];
      std::vector<ValueId> inputs;
      for (const int value : layer.inputs) {
        if (!made.contains(value)) made[value] = b.graph().add(values_[value]);
        inputs.push_back(made[value]);
      }
      try {
        made[index + 1] = layer.apply(
            b, inputs,
            starts.contains(index) ? starts.at(index).outputs(layer.outputs, 2) : Outputs{});
      } catch (const InputError&) {  // it computes only when it is whole
        return false;
      }
    }
    const Value last = b.value(made.at(layers_[*region.ends.begin()].inputs[0]));
    return last.sharding == Sharding::Sharded && last.axis == -1 &&
           std::ranges::none_of(b.graph().blocks[0].forward, [](const Node& node) {
             return node.kind == NodeKind::AllGather || node.kind == NodeKind::AllReduce;
           });
  }

  bool region_from(int first) {
    const std::optional<Region> region = values_.empty() ? std::nullopt : region_around(first);
    if (!region || region->ends.empty()) return false;
    const int end = *region->ends.begin();
    const auto is_product = [](const Layer& layer) { return layer.kind == Kind::Product; };
    if (std::none_of(layers_.begin(), layers_.begin() + first, is_product) &&
        std::none_of(layers_.begin() + end + 1, layers_.end(), is_product))
      return false;  // a region is not cut, so this one would leave a pipeline no place for that
    const auto starts_block = [](const Layer& layer) { return !layer.block.empty(); };
    if (shares_weights(end) || computes_weight(end) || *region->starts.rbegin() >= end ||
        (!region->within.empty() && *region->within.rbegin() > end) ||
        !std::ranges::all_of(region->starts, [&](int layer) { return may_start(layer); }) ||
        std::any_of(layers_.begin() + first + 1, layers_.begin() + end + 1, starts_block))
      return false;

    // A product may pack two or three projections: all alike, or as many as make them equally wide.
    int64_t narrowest = layers_[first].outputs;
    for (const int start : region->starts) narrowest = std::min(narrowest, layers_[start].outputs);
    for (const int64_t packed : {1, 2, 3, 0}) {
      std::map<int, TpSplit> starts;
      for (const int start : region->starts) {
        const int64_t groups = packed > 0 ? packed : layers_[start].outputs / narrowest;
        if (layers_[start].outputs % groups == 0)
          starts[start] = {1, static_cast<int>(groups), layers_[start].outputs / groups, true};
      }
      if (starts.size() < region->starts.size() || !needs_no_communication(*region, starts))
        continue;
      for (const auto& [start, split] : starts) splits_[start] = split;
      for (const int layer : region->within) splits_[layer].stays_sharded = true;
      return true;
    }
    return false;
  }

  std::vector<Layer>& layers_;
  const std::vector<Value>& values_;
  std::vector<bool> follows_input_;
  std::vector<std::vector<int>> readers_;
  std::map<std::string, int> uses_;
  std::vector<TpSplit> splits_;
};

}  // namespace

Outputs TpSplit::outputs(int64_t channels, int slices) const {
  return {channels, even_units % slices == 0 ? unit : 0, groups};
}

std::set<int> classifier_layers(std::span<const Layer> layers) {
  const auto head = std::find_if(layers.rbegin(), layers.rend(), [](const Layer& layer) {
    return layer.kind == Kind::Product || layer.unit > 1;
  });
  if (head == layers.rend() || head->kind != Kind::Product || head->inputs.size() > 1) return {};
  const int last = static_cast<int>(layers.rend() - head) - 1;
  std::set found{last};
  for (int i = 0; i < count_of(layers); ++i) {
    for (const auto& weight : layers[i].weights) {
      const auto is_same = [&](const auto& own) { return own.second.name == weight.second.name; };
      if (i == last || std::ranges::none_of(head->weights, is_same)) continue;
      if (layers[i].kind != Kind::Table) return {};
      found.insert(i);
    }
  }
  return found;
}

std::vector<TpSplit> find_tp_splits(std::vector<Layer>& layers, const std::vector<Value>& values) {
  return SplitFinder(layers, values).run();
}

}  // namespace isotrain
