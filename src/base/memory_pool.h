#pragma once

#include <cstdint>
#include <string>

#include "base/files.h"

namespace isotrain {

/// Memory that some processes draw on together.
struct MemoryPool {
  std::string name;  ///< the same for all of them
  std::int64_t bytes = 0;
};

/// This machine's memory, or the limit of this process's control group where that is lower, as in
/// a container or a Slurm job. `root` is where /proc and /sys are looked for.
MemoryPool own_memory_pool(const Path& root = "/");

}  // namespace isotrain
