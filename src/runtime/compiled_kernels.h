#pragma once

#include <set>
#include <vector>

#include "backend/backend.h"
#include "compiler/plan.h"

namespace isotrain {

/// The compiled form of each of a plan's kernels, on the device and on the host, where some local
/// rank runs it there. Each thread has its own.
class CompiledKernels {
 public:
  /// It comes before the ranks' arenas, since compiling may take device memory for a while.
  CompiledKernels(const Plan& plan, Backend& backend, Range local_ranks);

  const Launch& of(const Instruction& instruction) const { return launches_[index(instruction)]; }

  /// True once for each launch on the device.
  bool needs_rehearsal(const Instruction& instruction);

 private:
  int index(const Instruction& instruction) const;

  int threads_;
  std::vector<Launch> launches_;
  std::set<int> rehearsed_;
};

}  // namespace isotrain
