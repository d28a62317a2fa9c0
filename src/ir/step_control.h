#pragma once

#include <cstdint>

namespace isotrain {

/// What changes from step to step. Kernels read it from device memory, so that the instructions of
/// a step, and their arguments, are the same every time.
struct StepControl {
  double rate = 0;
  std::int32_t samples = 0;  ///< in the global batch
  float sum_scale = 1;       ///< the power of two by which the sums are less than the gradients
  float sample_weight = 0;   ///< 1 / samples, or 1 / the weight of all labels that count
  float gradient_limit = 0;  ///< a tile's gradient, times its weight's uses, must stay below this
  float loss_scale = 1;      ///< a power of two
  std::uint32_t step = 0;    ///< with the seed, it keys the dropout masks
  std::int64_t seed = 0;
  double damping = 0;  ///< THOR's

  /// The factor on a tile of a gradient, on its way into its sum.
  constexpr float unscale() const { return 1 / (loss_scale * sum_scale); }
};

}  // namespace isotrain
