#pragma once

#include "backend/backend.h"
#include "ir/ops/batched.h"

namespace isotrain {

/// One call of a `Batched` kernel.
struct TileGrid {
  /// Where one of its operands lies, for all grains.
  struct Run {
    std::byte* first = nullptr;
    int64_t grain_bytes = 0;
  };

  /// The number -1 gives none.
  Run run(bool is_output, int number) const;
  /// The distance between consecutive pieces of a fused operand.
  int64_t piece_bytes(bool is_output, const FusedOperand& view) const;
  void require_plain(const FusedOperand& view) const;
  /// The workspace of each tile, or of each parallel branch.
  int64_t workspace_bytes() const;

  const Batched& op;
  const Signature& shapes;
  const Addresses& at;
};

}  // namespace isotrain

namespace isotrain::cuda {

class Branches;

/// Refuses a tile with more elements than 32 bits can count.
int narrow_count(int64_t elements);

/// Runs a `Batched` kernel, given the launch for its tile. `branches` must outlive the result.
Launch over_all_tiles(const Kernel& kernel, Launch tile, Branches& branches);

/// The same, given the launch for its `merged_grains`, which takes so much workspace.
Launch over_all_slices(const Kernel& kernel, Launch slice, int64_t workspace_bytes,
                       Branches& branches);

}  // namespace isotrain::cuda
