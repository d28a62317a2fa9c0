#include "models/file/parallelism.h"

#include <map>
#include <numeric>

#include "base/errors.h"

namespace isotrain {
namespace {

using Kind = Layer::Kind;

class PairFinder {
 public:
  explicit PairFinder(std::vector<Layer>& layers)
      : layers_(layers), readers_(layers.size() + 1), shares_(layers.size()) {
    for (int i = 0; i < count_of(layers); ++i) {
      for (const int value : layers[i].inputs) readers_[value].push_back(i);
      for (const auto& weight : layers[i].weights) ++uses_[weight.second.name];
    }
  }

  std::vector<Share> run() {
    bool is_first = true;
    for (int i = 0; i < count_of(layers_); ++i) {
      Layer& layer = layers_[i];
      if (layer.kind != Kind::Product) continue;
      // A model's first and last products are narrow at one end, and not worth a gather.
      const bool is_inner = !std::exchange(is_first, false) && i + 1 < count_of(layers_);
      if (!may_start(i) ||
          (!shares_[i].paired && !pair_from(i) && !layer.split.value_or(is_inner))) {
        layer.split = false;
        continue;
      }
      layer.split = true;
      if (!shares_[i].paired) shares_[i].unit = Outputs::sharded(0).unit;
    }
    return shares_;
  }

 private:
  /// All uses of a weight must cut it alike, so those that have several stay whole.
  bool shares_weights(int layer) const {
    return std::ranges::any_of(layers_[layer].weights, [&](const auto& weight) {
      return uses_.at(weight.second.name) > 1;
    });
  }

  bool may_start(int layer) const {
    if (layers_[layer].kind != Kind::Product || layers_[layer].split == false ||
        shares_weights(layer))
      return false;
    const int input = layers_[layer].inputs[0];
    return input == 0 || !shares_[input - 1].paired;
  }

  /// The one layer that reads a layer's output, if slices can go on into it.
  std::optional<int> successor(int layer) const {
    const std::vector<int>& readers = readers_[layer + 1];
    if (readers.size() != 1 || layers_[readers[0]].kind == Kind::Whole ||
        shares_weights(readers[0]) || !layers_[readers[0]].block.empty())
      return std::nullopt;
    return readers[0];
  }

  bool pair_from(int first) {
    Share share{.unit = Outputs::sharded(0).unit, .paired = true};
    std::vector starts{first};
    std::vector<int> within;
    std::optional<int> next = successor(first);
    if (next && layers_[*next].kind == Kind::Attention) {
      const Layer& attention = layers_[*next];
      starts.clear();
      for (const int value : attention.inputs) {
        if (value == 0 || !may_start(value - 1) || successor(value - 1) != next) return false;
        starts.push_back(value - 1);
      }
      share.unit = attention.unit;
      share.groups = starts.size() == 1 ? 3 : 1;
      if (layers_[first].outputs % (share.unit * share.groups) != 0) return false;
      if (starts.size() > 1) share.even_units = layers_[first].outputs / share.unit;
      within.push_back(*next);
      next = successor(*next);
    }
    for (; next && layers_[*next].kind == Kind::Channelwise; next = successor(*next)) {
      share.unit = std::lcm(share.unit, layers_[*next].unit);
      if (share.unit > layers_[first].outputs || (share.even_units > 0 && layers_[*next].unit > 1))
        return false;
      within.push_back(*next);
    }
    if (!next || layers_[*next].kind != Kind::Product) return false;
    for (const int start : starts) shares_[start] = share;
    for (const int layer : within) shares_[layer].paired = true;
    return true;
  }

  std::vector<Layer>& layers_;
  std::vector<std::vector<int>> readers_;
  std::map<std::string, int> uses_;
  std::vector<Share> shares_;
};

/// For each layer, whether the value just before it is whole, and all that the rest depends on.
std::vector<bool> possible_cuts(const std::vector<Layer>& layers,
                                const std::vector<Share>& shares) {
  std::vector<bool> possible(layers.size());
  int oldest = count_of(layers);
  for (int i = count_of(layers) - 1; i > 0; --i) {
    for (const int value : layers[i].inputs) oldest = std::min(oldest, value);
    possible[i] = oldest == i && !shares[i - 1].paired;
  }
  return possible;
}

/// The module that holds both.
std::string common_module(const std::string& first, const std::string& second) {
  const std::string one = first + '.';
  const auto alike = std::ranges::mismatch(one, second + '.').in1 - one.begin();
  const size_t dot = std::string_view(one).substr(0, alike).rfind('.');
  return dot == std::string::npos ? "" : one.substr(0, dot);
}

}  // namespace

std::vector<Share> find_pairs(std::vector<Layer>& layers) { return PairFinder(layers).run(); }

void find_blocks(std::vector<Layer>& layers, const std::vector<Share>& shares) {
  const std::vector<bool> possible = possible_cuts(layers, shares);
  bool given = false;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (layers[i].block.empty()) continue;
    given = true;
    if (i > 0 && !possible[i])
      refuse(
          "the block {} cannot start at {}, since only the output of the layer before may cross a "
          "cut; start it elsewhere",
          layers[i].block, layers[i].name);
  }
  if (given) {
    if (layers[0].block.empty()) layers[0].block = "stem";
    return;
  }
  struct Found {
    int first_layer;
    std::string first_product, module;
  };
  std::vector<Found> blocks;
  for (int i = 0, cut = 0; i < count_of(layers); ++i) {
    if (possible[i]) cut = i;
    if (layers[i].kind != Kind::Product) continue;
    if (blocks.empty() || cut > 0)
      blocks.push_back({blocks.empty() ? 0 : cut, layers[i].name, layers[i].name});
    blocks.back().module = common_module(blocks.back().module, layers[i].name);
    cut = 0;
  }
  std::map<std::string, int> named;
  for (const Found& block : blocks) ++named[block.module];
  layers[0].block = "stem";
  for (const Found& block : blocks)
    layers[block.first_layer].block =
        named[block.module] > 1 || block.module.empty() ? block.first_product : block.module;
}

}  // namespace isotrain
