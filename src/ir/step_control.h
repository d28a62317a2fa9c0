#pragma once

#include <cstdint>

namespace isotrain {

/// What changes from step to step. Kernels read it from device memory, so that the instructions of
/// a step, and their arguments, are the same every time.
struct StepControl {
  double rate = 0;
  std::int64_t samples = 0;  ///< in the global batch
  float sample_weight = 0;   ///< 1 / samples
  float gradient_limit = 0;  ///< a tile's gradient, times its weight's uses, must stay below this
  float loss_scale = 1;      ///< a power of two
  std::uint32_t step = 0;    ///< with the seed, it keys the dropout masks
  std::int64_t seed = 0;
  double damping = 0;  ///< THOR's
};

}  // namespace isotrain
