#pragma once

#include "config/job.h"

namespace isotrain {

/// The factor by which the loss is multiplied, so that small gradients survive in fp16. A dynamic
/// one halves on an overflow and doubles after 2,000 steps without one, as PyTorch's does.
struct LossScale {
  double value = 1;
  bool dynamic = false;
  std::int64_t clean_steps = 0;

  static LossScale of(const Job& job);

  /// Returns whether the scale fell.
  bool after_step(bool overflowed);
};

}  // namespace isotrain
