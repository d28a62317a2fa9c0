#pragma once

#include <functional>
#include <optional>

#include "compiler/plan.h"

namespace isotrain {

/// What a GPU is asked to do. A call of cuBLASLt or cuDNN counts as one launch, and so does a
/// portable product.
struct GpuWork {
  int64_t launches = 0;
  int64_t chain = 0;  ///< the most of them that must follow each other
  /// What each launch reads or writes of tensors, each byte once, as if a cache served it within a
  /// launch and never between two. It leaves out what has only an element for each channel, row or
  /// page, and the libraries' workspaces.
  int64_t bytes = 0;
};

/// How the CUDA backend runs a kernel.
struct GpuCalls {
  explicit GpuCalls(const Kernel& kernel);

  std::optional<Kernel> merged;  ///< what a call computes, if it takes all grains of a slice
  int count = 1;                 ///< of the calls, which share the branches
  GpuWork work;                  ///< of all calls
};

inline GpuWork gpu_work(const Kernel& kernel) { return GpuCalls(kernel).work; }

/// The launches and bytes of one rank's step. For a CPU it counts the kernels, and each of their
/// operands once.
GpuWork step_work(const Plan& plan, const RankProgram& rank_program,
                  const std::function<GpuWork(const Kernel&)>& on_gpu = gpu_work);

}  // namespace isotrain
