#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "ir/ops/conv.h"
#include "models/json_settings.h"

namespace isotrain {

/// One entry of a model file.
struct Layer {
  /// What it does with an input that the slices share.
  enum class Kind : uint8_t {
    Product,      ///< a convolution or linear layer, which may start or end such sharing
    Channelwise,  ///< each slice goes on by itself
    Attention,    ///< the same, if it has whole heads
    Whole,        ///< it needs all channels
  };
  struct Operands {
    std::vector<ValueId> inputs;
    Outputs outputs;  ///< of a product

    ValueId x() const { return inputs[0]; }
  };

  std::string name;
  /// Values are numbered from the model's input, which is 0, so that layer i makes i + 1.
  std::vector<int> inputs = {};
  Kind kind = Kind::Whole;
  int64_t outputs = 0;  ///< of a product
  int64_t unit = 1;     ///< the channels that must stay in one slice: a group's, or a head's
  /// By the names that `build` gives them.
  std::vector<std::pair<std::string, StoredWeight>> weights = {};
  std::function<ValueId(Builder&, const Operands&)> build = {};

  std::string block = {};          ///< of the block that it starts
  std::optional<bool> split = {};  ///< of a product: whether the slices share its outputs
};

/// Reads all but `inputs`, of which there are `input_count`. `frozen` are the file's constants.
Layer read_layer(JsonSettings& entry, size_t input_count, const std::set<std::string>& frozen);

}  // namespace isotrain
