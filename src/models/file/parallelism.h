#pragma once

#include "models/file/layer.h"

// Where a model's layers can be divided among ranks.

namespace isotrain {

/// How the slices share one value.
struct Share {
  /// For the product that makes it; a `unit` of 0 keeps it whole.
  int64_t unit = 0;
  int groups = 1;
  /// Nonzero if the slices must be equal: the number of units.
  int64_t even_units = 0;
  /// Whether it stays shared for its one reader, on the way to the product that ends the pair.
  bool paired = false;
};

/// Finds tensor-parallel pairs: a product whose outputs reach the next one through layers that
/// each slice computes by itself. Settles each open `Layer::split`, and returns each layer's share.
std::vector<Share> find_pairs(std::vector<Layer>& layers);

/// Starts a block before each product where only one value is alive, as late as that is so, and
/// outside of the pairs. Blocks that the layers have already are kept, and only checked.
void find_blocks(std::vector<Layer>& layers, const std::vector<Share>& shares);

}  // namespace isotrain
