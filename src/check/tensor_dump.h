#pragma once

#include "check/compare.h"

namespace isotrain {

class Learner;

/// Collective: the root writes the last step's gradients and the weights after it, one tensor at a
/// time. The file records whether the run has repeated `original` so far.
void write_dump(const Path& path, Learner& learner, const Log& original);

/// Lines that name the tensors in which two dumps of one step differ, and the one that came first.
std::vector<std::string> compare_dumps(const Path& reference, const Path& other);

}  // namespace isotrain
