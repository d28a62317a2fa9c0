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
  bool has_only_the_last = false;
  int64_t elements = 0;
};

std::vector<BlockCut> cuts_of(const std::vector<Layer>& layers, const std::vector<TpSplit>& splits,
                              const std::vector<Value>& values) {
  std::vector<BlockCut> cuts(layers.size());
  LiveValues live(layers);
  for (int i = 0; i < count_of(layers); ++i, live.pass_layer()) {
    if (live.values().size() > kMostCrossing) continue;
    cuts[i] = {true, live.values() == std::set{i}};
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
                 const std::vector<Value>& values) {
  const std::vector<BlockCut> cuts = cuts_of(layers, splits, values);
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
  if (given) {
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
  for (int i = 0, cut = 0; i < count_of(layers); ++i) {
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
