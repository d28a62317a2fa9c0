#pragma once

#include <span>

#include "ir/graph.h"

namespace isotrain {

/// The properties of a rank's block that decide which epilogues may be fused.
struct EpilogueOptions {
  std::span<const int> grains;  ///< their sizes
  bool takes_slices_together;
  bool has_exact_sums;
};

/// A block for a CPU rank in fp32, with `FusedConv`s in place of convolutions and of what follows
/// them. It gives the same bits, and names no value that the graph lacks.
Block with_epilogues(const Network& network, const Graph& graph, Block block,
                     const EpilogueOptions& options);

}  // namespace isotrain
