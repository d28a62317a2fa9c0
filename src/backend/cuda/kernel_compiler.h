#pragma once

#include <cuda_runtime_api.h>

#include <map>

#include "backend/common/kernel_table.h"
#include "backend/cuda/branches.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/libraries.h"

namespace isotrain::cuda {

/// Turns kernels into launches: it chooses the engine of each tile, and whether grains are merged.
/// The functions that `Backend` has too are described there.
class KernelCompiler {
 public:
  /// `gpu` must outlive it, and it must outlive the launches.
  KernelCompiler(const cudaDeviceProp& gpu, Multiplier multiplier);
  KernelCompiler(const KernelCompiler&) = delete;
  KernelCompiler& operator=(const KernelCompiler&) = delete;

  Launch compile(const Kernel& kernel);
  std::vector<std::string> engines_for(const Kernel& tile);
  void use_engines(const EngineTable& table);
  std::optional<EngineChoice> engine_choice(const Kernel& kernel) const;

  /// Whether a product may go wrong beside another kernel.
  bool needs_gpu_to_itself() const;
  bool has_parallel_branches() const { return branches_.are_parallel(); }

 private:
  std::vector<int> lists_of(const Kernel& tile) const;
  /// Nothing, if the request `has_failed`.
  Launch compile_at(const Kernel& tile, const EngineRequest& request);
  Launch compile_tile(const Kernel& tile, int side_by_side = 1);
  /// With the first engine that gives the tiles' bits. Nothing, if none does.
  Launch compile_merged(const Kernel& tile, const Launch& of_tile, const Kernel& merged,
                        int preferred_multiprocessors);

  const cudaDeviceProp& gpu_;
  bool portable_;
  bool merges_;
  EngineRequest choice_;  ///< for the kernel that is being compiled
  std::unique_ptr<Libraries> libraries_;
  KernelTable kernels_;
  std::map<std::string, EngineChoice> choices_;
  EngineTable wanted_;
  /// Each is prepared once, for any number of them. The ordered kernels also go by how many run at
  /// once.
  std::map<std::pair<std::string, int>, Launch> tiles_;
  /// Of all grains, by their multiprocessors too. Empty where the grains do not merge.
  std::map<std::pair<std::string, int>, Launch> slices_;
  Branches branches_;
};

}  // namespace isotrain::cuda
