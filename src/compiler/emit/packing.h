#pragma once

#include <vector>

#include "base/integers.h"

namespace isotrain {

/// Something that needs memory from one moment to another, both included.
struct Lifetime {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
  int64_t offset = 0;
};

/// Sets the offsets so that nothing overlaps what lives at the same time, and returns the bytes
/// needed. The largest go first, each to the lowest gap that holds it.
int64_t pack(std::vector<Lifetime>& items);

}  // namespace isotrain
