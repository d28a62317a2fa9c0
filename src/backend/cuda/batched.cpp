#include "backend/cuda/batched.h"

#include <limits>

#include "backend/cuda/branches.h"
#include "base/errors.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

TileGrid::Run TileGrid::run(bool is_output, int number) const {
  if (number < 0) return {};
  const Shape& shape = (is_output ? shapes.outputs : shapes.inputs)[number];
  return {(is_output ? at.outputs : at.inputs)[number], shape.n > 1 ? shape.bytes() / shape.n : 0};
}

int64_t TileGrid::piece_bytes(bool is_output, const FusedOperand& view) const {
  if (view.pieces == 1) return 0;
  const std::span pieces = (is_output ? at.outputs : at.inputs).subspan(view.first, view.pieces);
  const int64_t distance = pieces[1] - pieces[0];
  if (std::ranges::adjacent_find(pieces, [&](auto* a, auto* b) { return b - a != distance; }) !=
      pieces.end())
    fail("the slices of {} do not lie at equal distances", op.describe());
  return distance;
}

void TileGrid::require_plain(const FusedOperand& view) const {
  if (!view.is_plain()) fail("the kernel of {} takes no such view", op.describe());
}

int64_t TileGrid::workspace_bytes() const {
  return round_up(op.tile.workspace_bytes(DeviceKind::Cuda), 256);
}

}  // namespace isotrain

namespace isotrain::cuda {

namespace {

std::vector<std::byte*> addresses_of(const TileGrid& grid, bool of_outputs, int grain, int slice) {
  std::vector<std::byte*> addresses;
  for (const FusedOperand& view : of_outputs ? grid.op.outputs : grid.op.inputs) {
    const TileGrid::Run run = grid.run(of_outputs, view.first + (view.pieces > 1 ? slice : 0));
    addresses.push_back(run.first + grain * run.grain_bytes);
  }
  return addresses;
}

/// Makes a call for each of the first `calls` tiles, with `workspace_bytes` for each branch. The
/// slices of a grain, which may read the same operand, are on neighbouring branches.
void run_on_branches(const TileGrid& grid, const Launch& launch, int calls, int64_t workspace_bytes,
                     Branches& branches) {
  branches.run(grid.at.stream, std::min(calls, kBranches), [&](int branch, void* stream) {
    for (int number = branch; number < calls; number += kBranches) {
      const int grain = number / grid.op.slices;
      const int slice = number % grid.op.slices;
      launch({addresses_of(grid, false, grain, slice), addresses_of(grid, true, grain, slice),
              grid.at.workspace + branch * workspace_bytes, stream});
    }
  });
}

}  // namespace

int narrow_count(int64_t elements) {
  constexpr int kPastLastBlock = 1 << 12;
  if (elements > std::numeric_limits<int>::max() - kPastLastBlock)
    refuse("a tile has {} elements, and a GPU's must have under 2^31; lower --grain", elements);
  return static_cast<int>(elements);
}

Launch over_all_tiles(const Kernel& kernel, Launch tile, Branches& branches) {
  return [kernel, of_tile = std::move(tile), &branches](const Addresses& at) {
    const TileGrid grid{*as_batched(kernel), kernel.tiles, at};
    if (!grid.op.on_branches())
      return of_tile({addresses_of(grid, false, 0, 0), addresses_of(grid, true, 0, 0), at.workspace,
                      at.stream, &grid});
    run_on_branches(grid, of_tile, grid.op.tiles(), grid.workspace_bytes(), branches);
  };
}

Launch over_all_slices(const Kernel& kernel, Launch slice, int64_t workspace_bytes,
                       Branches& branches) {
  return [kernel, of_slice = std::move(slice), each = round_up(workspace_bytes, 256),
          &branches](const Addresses& at) {
    const TileGrid grid{*as_batched(kernel), kernel.tiles, at};
    run_on_branches(grid, of_slice, grid.op.slices, each, branches);
  };
}

}  // namespace isotrain::cuda
