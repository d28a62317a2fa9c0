#pragma once

#include "ir/op.h"
#include "ir/operand_bytes.h"

namespace isotrain {

/// How many of a GPU's products run side by side, each with a workspace of its own.
inline constexpr int kBranches = 8;
/// The most terms that a kernel adds as it reads them.
inline constexpr int kMostViewedTerms = 4;

/// How many elements of a row a GPU's thread takes at once: 16 bytes, where that divides the row.
constexpr int64_t pack_elements(const Shape& rows) {
  const int64_t widest = 16 / bytes_of(rows.type);
  return rows.c % widest == 0 ? widest : 1;
}

/// Where a `Batched` kernel finds one operand of its op. The numbers are those of its own operands,
/// or -1 for none. Each sum is rounded as the op that it stands for would round it.
struct FusedOperand {
  enum class Pieces : uint8_t {
    Slices,  ///< a tile for each slice, or one for all
    Terms,   ///< of the slice tree
    Parts,   ///< equal runs of the channels
  };

  Pieces kind = Pieces::Slices;
  int first = 0;
  int pieces = 1;
  int bias = -1;    ///< an input that is added to each row
  int addend = -1;  ///< an input that is added after that, or to an output before it is stored
  int kept = -1;    ///< an output that gets what an input has been put together to

  bool is_plain() const { return kind == Pieces::Slices && bias < 0 && addend < 0; }
};

/// A GPU's kernel over equal tiles: some slices of some grains. It gives each tile the bits that
/// `tile` would. Each of its operands has a row for each grain, or one row for all.
struct Batched final : Op {
  Batched(Kernel of_one_tile, int grain_count, int slice_count)
      : tile(std::move(of_one_tile)), grains(grain_count), slices(slice_count) {}

  int tiles() const { return grains * slices; }
  /// Products get one tile a call, or one slice of `merged_grains`, on parallel branches. Other ops
  /// take all in each launch.
  bool on_branches() const { return tile.op->flops(tile.tiles) > 0; }
  /// How many tiles are under way at once.
  int workspaces() const { return on_branches() ? std::min(tiles(), kBranches) : tiles(); }

  /// The work for one tile, however many there are.
  std::string describe_tile() const;
  std::string describe() const override;
  int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override { return tile.op->gpu_passes(on); }
  double flops(const Signature& /*all*/) const override {
    return tile.op->flops(tile.tiles) * tiles();
  }
  bool multiplies_in_tf32() const override { return tile.op->multiplies_in_tf32(); }

  Kernel tile;
  int grains, slices;
  std::vector<FusedOperand> inputs, outputs;  ///< for each of `tile`'s
};

/// Null for any other kernel.
inline const Batched* as_batched(const Kernel& kernel) {
  return dynamic_cast<const Batched*>(kernel.op.get());
}

/// What a kernel does for each tile, which may be the kernel itself.
inline const Kernel& tile_of(const Kernel& kernel) {
  return as_batched(kernel) != nullptr ? as_batched(kernel)->tile : kernel;
}
const Kernel& tile_of(Kernel&& kernel) = delete;

}  // namespace isotrain
