#pragma once

#include <algorithm>
#include <array>
#include <set>
#include <span>
#include <vector>

#include "compiler/mesh.h"
#include "config/layout.h"
#include "ir/graph.h"

namespace isotrain {

/// What the TP ranks do in a block.
enum class TpMode : uint8_t {
  Slices,     ///< each has some slices of the weights, for all grains
  Grains,     ///< each has all weights, for some grains of each microbatch
  Replicate,  ///< each does all of the work, and they need not talk
};
inline constexpr std::array kTpModes{TpMode::Slices, TpMode::Grains, TpMode::Replicate};
inline constexpr std::array kTpModeNames{"slices", "grains", "replicate"};

/// Which ranks own each (block, grain, slice).
struct Placement {
  Mesh mesh;
  std::vector<int> first_blocks;  ///< of each chunk, then the number of blocks
  std::vector<int> stage_of_chunk = {};
  std::vector<TpMode> modes = {};  ///< of each block

  int chunks() const { return count_of(stage_of_chunk); }
  Range blocks(int chunk) const { return {first_blocks[chunk], first_blocks[chunk + 1]}; }
  std::span<const Block> blocks_of(const Graph& graph, int chunk) const {
    return std::span(graph.blocks).subspan(first_blocks[chunk], blocks(chunk).size());
  }
  int stage_of_block(int block) const {
    return stage_of_chunk[std::ranges::upper_bound(first_blocks, block) - first_blocks.begin() - 1];
  }

  Range grains(int dp_rank, int all_grains) const {
    return even_share(all_grains, mesh.dp, dp_rank);
  }

  /// Every TP rank has the one slice of something whole. Otherwise a TP rank has a run of slices
  /// that is a subtree of the slice tree.
  Range slices(TpMode mode, int tp_rank, int all_slices) const {
    return all_slices == 1 || mode != TpMode::Slices ? Range{0, all_slices}
                                                     : even_share(all_slices, mesh.tp, tp_rank);
  }

  /// The grains of a microbatch that one TP rank computes. The ranges start at equal distances, so
  /// that they can be all-gathered in place.
  Range tp_grains(TpMode mode, int tp_rank, int all_grains) const {
    if (mode != TpMode::Grains) return {0, all_grains};
    const auto share = static_cast<int>(ceil_div(all_grains, mesh.tp));
    return {std::min(tp_rank * share, all_grains), std::min((tp_rank + 1) * share, all_grains)};
  }
  bool splits_grains() const { return std::ranges::count(modes, TpMode::Grains) > 0; }
  bool splits_grains(int block) const {
    return block >= 0 && block < count_of(modes) && modes[block] == TpMode::Grains;
  }
};

/// Whether a block's saved activations are sharded across the TP ranks.
inline bool shards_activations(const Layout& layout, TpMode mode) {
  return layout.shard_activations && layout.tp > 1 && mode == TpMode::Slices;
}

/// Whether another library recomputes a block. To those, all blocks are the layers between the
/// first and the last.
inline bool recomputes_foreign(const BlockSet& recompute, int block, int blocks) {
  return recompute.contains(block) && (!recompute.all || (block > 0 && block + 1 < blocks));
}

/// The mode that a layout asks for in each of `blocks`.
std::vector<TpMode> tp_modes(const Layout& layout, int blocks);

/// The blocks that use each parameter.
std::vector<std::set<int>> users_of(const Network& network);

/// Refuses a layout that the network cannot have.
Placement place(const Network& network, const Layout& layout, std::vector<int> stage_of_chunk,
                int grain_samples, bool cuts_evenly = false);

/// Each block's training work for one grain on the first TP rank, in FLOP equivalents.
std::vector<double> block_costs(const Network& network, const Layout& layout, int grain_samples);

/// The first block of each of `stages` runs, then the number of blocks, such that the costliest
/// run costs least.
std::vector<int> balanced_cuts(const std::vector<double>& costs, int stages);

}  // namespace isotrain
