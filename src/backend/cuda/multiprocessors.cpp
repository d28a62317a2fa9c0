#include "backend/cuda/multiprocessors.h"

#include "ir/merged_grains.h"

namespace isotrain::cuda {

namespace {

constexpr int kHopper = 9;
/// Below this, the engines that take a number of multiprocessors leave their tiles half empty.
constexpr int64_t kLeastChannels = 64;

/// A quarter of an H100 gets through either in some 50 microseconds.
constexpr double kMostFlopsOfSmallTile = 8e9;
constexpr int64_t kMostBytesOfSmallTile = 64 << 20;

}  // namespace

int multiprocessors_for_tile(const Kernel& tile, int architecture, int all) {
  const auto* conv = dynamic_cast<const Conv*>(tile.op.get());
  if (architecture != kHopper || conv == nullptr || !is_16_bit(tile.tiles.inputs[0].type)) return 0;
  const bool is_product = conv->window.pointwise();
  if (!is_product && conv->shapes(tile.tiles).x.c % kLeastChannels != 0) return 0;
  // For fewer than all, cuDNN offers only Hopper's own engines. It takes those for merged grains,
  // and an older one for the tile would add in another order.
  constexpr int kLeftOut = 4;
  if (conv->pass == Conv::Pass::Forward) return is_product ? 0 : all - kLeftOut;
  // To fill the GPU by itself, a small gradient would split its sum into many short pieces.
  const int quarter = all / 8 * 2;  // in whole pairs, as most clusters take them
  const bool is_small = conv->flops(tile.tiles) <= kMostFlopsOfSmallTile &&
                        tile.tiles.bytes() <= kMostBytesOfSmallTile;
  return conv->pass == Conv::Pass::WeightGradient && is_small ? quarter : 0;
}

// Slices that read one input then pass over it together, and all but the first find it in cache.
int multiprocessors_for_slice(const Batched& op, int all) {
  const Conv& conv = *pass_of(op.tile.op.get());
  const bool shares_input = op.slices > 1 && op.inputs[0].pieces == 1;
  if (!shares_input || conv.pass == Conv::Pass::WeightGradient || !conv.window.pointwise())
    return 0;
  return all / std::min(op.slices, kBranches);
}

}  // namespace isotrain::cuda
