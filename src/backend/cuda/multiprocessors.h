#pragma once

#include "ir/ops/batched.h"

namespace isotrain::cuda {

// A library plans each call for the whole GPU, unless it is given a number of multiprocessors.
// These return that number, or 0 for none. The GPU has `all`.

/// It steers the choice of an engine, and so the bits. Therefore it follows from the tile alone.
int multiprocessors_for_tile(const Kernel& tile, int architecture, int all);

/// For each slice's call of `merged_grains`, which has the tiles' bits in any case.
int multiprocessors_for_slice(const Batched& op, int all);

}  // namespace isotrain::cuda
