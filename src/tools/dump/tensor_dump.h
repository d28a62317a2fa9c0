#pragma once

#include "tools/check/compare.h"

namespace isotrain {

class TrainEngine;

/// Collective: the root writes the last step's gradients and the weights after it, one tensor at a
/// time. The file records whether the run has repeated `original` so far.
void write_dump(const Path& path, TrainEngine& engine, const Log& original);

}  // namespace isotrain
