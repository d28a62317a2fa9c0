#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "ir/ops/conv.h"
#include "ir/primitives/symbol.h"
#include "models/json_settings.h"

namespace isotrain {

/// Of a model, and also the most targets of its loss.
inline constexpr int kMostInputs = 16;

/// A layer with its attributes: one entry of a model file, or one call of `Net::layer`.
struct Layer {
  /// How it treats an input that is sharded by channels.
  enum class Kind : uint8_t {
    Product,      ///< a convolution or linear layer, which is column-parallel or row-parallel
    Channelwise,  ///< each slice goes on by itself, however wide it is
    Attention,    ///< the same, if it has whole heads
    Table,        ///< an embedding, which is cut only like a classifier that shares its weight
    Other,        ///< its primitives decide, and gather the slices if they must
  };

  struct Operands {
    std::vector<Symbol> inputs;
    Outputs outputs;  ///< of a product

    Symbol x() const { return inputs[0]; }
  };

  /// Adds it to a graph.
  ValueId apply(Builder& b, const std::vector<ValueId>& values, const Outputs& sharding) const;

  std::string name;
  /// In a model file, values are numbered from the input, which is 0, so that layer i makes i + 1.
  std::vector<int> inputs = {};
  Kind kind = Kind::Other;
  int64_t outputs = 0;  ///< of a product, or a table's rows
  int64_t unit = 1;     ///< the channels that must stay in one slice: a group's, or a head's
  /// Its weights, by the names that `build` gives them.
  std::vector<std::pair<std::string, StoredWeight>> weights = {};
  std::function<ValueId(Builder&, const Operands&)> build = {};

  std::string block = {};          ///< of the block that it starts
  std::optional<bool> split = {};  ///< of a product: whether it is column-parallel
};

/// Whether the entry's op has any input, which is by default the layer before it.
bool takes_inputs(JsonSettings& entry);

/// Reads all but `inputs`, of which there are `input_count`. `frozen` names the weights that do not
/// train.
Layer read_layer(JsonSettings& entry, size_t input_count, const std::set<std::string>& frozen);

}  // namespace isotrain
