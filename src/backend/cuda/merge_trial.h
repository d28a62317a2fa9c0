#pragma once

#include "backend/cuda/trials/bench.h"

namespace isotrain::cuda {

/// Shows whether a call for several grains gives each of them the bits of its own call.
///
/// An engine's order of additions does not depend on the values. Here one factor is nearly constant
/// and the other cancels along each sum, so the results are small beside their terms, and another
/// order changes a good share of them. Some samples are zero, and some subnormal.
class MergeTrial {
 public:
  /// Runs `of_tile` on each grain. `merged` is from `merged_grains`.
  MergeTrial(const Kernel& tile, const Launch& of_tile, const Kernel& merged);

  bool passes(const Launch& of_merged);

 private:
  TrialBench bench_;
  Shape result_;
  std::vector<std::byte*> inputs_;
  std::byte* workspace_;
  std::byte* expected_;
  std::byte* found_;
};

}  // namespace isotrain::cuda
