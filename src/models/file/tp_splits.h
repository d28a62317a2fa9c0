#pragma once

#include "models/layers/layer.h"

namespace isotrain {

/// How one layer's output is sharded under tensor parallelism.
struct TpSplit {
  /// How a product with so many outputs is cut into `slices`.
  Outputs outputs(int64_t channels, int slices) const;

  /// A column-parallel layer's slices take multiples of this many channels. 0 keeps it whole.
  int64_t unit = 0;
  int groups = 1;
  /// Nonzero if the slices must be equal: the number of units.
  int64_t even_units = 0;
  /// Whether the output stays sharded, on its way to a row-parallel product.
  bool stays_sharded = false;
};

/// Finds what Megatron-LM would split: column-parallel products whose outputs reach one
/// row-parallel product with no communication. Settles each open `Layer::split`, and returns each
/// layer's split.
///
/// `values` are the input and each layer's output, whole. Without them it finds only chains of
/// layers that work by channels, as version 1 of the format has it.
std::vector<TpSplit> find_tp_splits(std::vector<Layer>& layers, const std::vector<Value>& values);

/// The last product, and the embeddings that share its weight. They are split by classes if they
/// are wide. Empty if anything else shares a weight of theirs.
std::set<int> classifier_layers(std::span<const Layer> layers);

}  // namespace isotrain
