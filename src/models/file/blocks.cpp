#include "models/file/blocks.h"

#include <map>

#include "base/errors.h"

namespace isotrain {

namespace {

constexpr size_t kMostCrossing = 16;
/// More than any block of an Inception has.
constexpr size_t kMostProductsInBlock = 12;

/// The place just before a layer.
struct BlockCut {
  bool is_possible = false;
  bool has_only_the_last = false;  ///< beside values that pass by
  int64_t elements = 0;
};

/// The values that pass by the blocks on their way, rather than through them: what no product has
/// touched, such as a mask, and what lives longer than any block.
std::vector<bool> passing_values(const std::vector<Layer>& layers,
                                 const std::vector<Value>& values) {
  std::vector<bool> passes(layers.size() + 1);
  if (values.empty()) return passes;
  std::vector<bool> is_raw{true};
  std::vector<size_t> products_before{0};
  for (const Layer& layer : layers) {
    const bool is_product = layer.kind == Layer::Kind::Product;
    is_raw.push_back(!is_product && std::ranges::all_of(layer.inputs, [&](int value) -> bool {
      return is_raw[value];
    }));
    for (const int value : layer.inputs)
      passes[value] =
          (is_raw[value] && values[value].per_sample && !values[value].differentiable) ||
          products_before.back() - products_before[value] > kMostProductsInBlock;
    products_before.push_back(products_before.back() + (is_product ? 1 : 0));
  }
  return passes;
}

std::vector<BlockCut> cuts_of(const std::vector<Layer>& layers, const std::vector<TpSplit>& splits,
                              const std::vector<Value>& values) {
  std::vector<BlockCut> cuts(layers.size());
  const std::vector<bool> passes = passing_values(layers, values);
  LiveValues live(layers);
  for (int i = 0; i < count_of(layers); ++i, live.pass_layer()) {
    if (live.values().size() > kMostCrossing) continue;
    cuts[i] = {true, (values.empty() || values[i].per_sample) &&
                         std::ranges::all_of(live.values(), [&](int value) {
                           return value == i || passes[value];
                         })};
    for (const int value : live.values()) {
      if (value > 0 && splits[value - 1].stays_sharded) cuts[i].is_possible = false;
      if (!values.empty()) cuts[i].elements += values[value].tiles[0].elements();
    }
  }
  return cuts;
}

void halve_if_long(const std::vector<Layer>& layers, const std::vector<BlockCut>& cuts, Range block,
                   std::vector<bool>& chosen) {
  std::vector<int> products;
  for (int i = block.begin; i < block.end; ++i) {
    if (layers[i].kind == Layer::Kind::Product) products.push_back(i);
  }
  if (products.size() <= kMostProductsInBlock) return;
  std::optional<int> best;
  for (int i = products[products.size() / 3]; i <= products[products.size() * 2 / 3]; ++i) {
    if (cuts[i].is_possible && (!best || cuts[i].elements <= cuts[*best].elements)) best = i;
  }
  if (!best) return;
  chosen[*best] = true;
  halve_if_long(layers, cuts, {block.begin, *best}, chosen);
  halve_if_long(layers, cuts, {*best, block.end}, chosen);
}

/// Whether the layers name any block. Refuses one that starts where no cut is possible.
bool has_valid_blocks(const std::vector<Layer>& layers, const std::vector<BlockCut>& cuts) {
  bool given = false;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (layers[i].block.empty()) continue;
    given = true;
    if (!cuts[i].is_possible)
      refuse(
          "the block {} cannot start at {}, since a cut takes up to {} values, and none between a "
          "column-parallel layer and its row-parallel one; start it elsewhere",
          layers[i].block, layers[i].name, kMostCrossing);
  }
  return given;
}

/// The module that holds both.
std::string common_module(const std::string& first, const std::string& second) {
  const std::string one = first + '.';
  const auto alike = std::ranges::mismatch(one, second + '.').in1 - one.begin();
  const size_t dot = std::string_view(one).substr(0, alike).rfind('.');
  return dot == std::string::npos ? "" : one.substr(0, dot);
}

}  // namespace

LiveValues::LiveValues(const std::vector<Layer>& layers)
    : layers_(layers), last_reader_(layers.size() + 1) {
  for (int i = 0; i < count_of(layers); ++i) {
    for (const int value : layers[i].inputs) last_reader_[value] = i;
  }
}

void LiveValues::pass_layer() {
  for (const int value : layers_[next_].inputs) {
    if (last_reader_[value] == next_) alive_.erase(value);
  }
  alive_.insert(++next_);
}

void find_blocks(std::vector<Layer>& layers, const std::vector<TpSplit>& splits,
                 const std::vector<Value>& values, int model_layers) {
  std::vector<BlockCut> cuts = cuts_of(layers, splits, values);
  std::fill(cuts.begin() + model_layers, cuts.end(), BlockCut());
  if (has_valid_blocks(layers, cuts)) {
    if (layers[0].block.empty()) layers[0].block = "stem";
    return;
  }
  std::vector<bool> possible(layers.size());
  for (int i = 1, first = 0; i <= count_of(layers); ++i) {
    if (i < count_of(layers) && !(cuts[i].is_possible && cuts[i].has_only_the_last)) continue;
    if (i < count_of(layers)) possible[i] = true;
    if (!values.empty()) halve_if_long(layers, cuts, {first, i}, possible);
    first = i;
  }

  struct Found {
    int first_layer;
    std::string first_product, module;
  };
  std::vector<Found> blocks;
  for (int i = 0, cut = 0; i < model_layers; ++i) {
    if (possible[i]) cut = i;
    if (layers[i].kind != Layer::Kind::Product) continue;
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
