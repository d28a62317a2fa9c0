#pragma once

#include <vector>

#include "base/numerics/random.h"
#include "config/job.h"

namespace isotrain {

/// A permutation of 0 to size - 1.
std::vector<int> random_order(int64_t size, const RandomField& field);

/// Says which samples make up each training step, as a function of the job alone.
class Sampler {
 public:
  Sampler(const Job& job, int64_t samples);

  int64_t steps_per_epoch() const { return steps_per_epoch_; }
  int batch_size(int64_t step) const;

  /// The indices of a step's samples. They are valid until the next call.
  std::span<const int> batch(int64_t step);

 private:
  void repeat();

  int64_t samples_;
  int64_t batch_size_;
  int64_t steps_per_epoch_;
  int64_t seed_;
  bool shuffle_;
  int repeats_;
  int64_t epoch_ = -1;
  std::vector<int> order_;
};

}  // namespace isotrain
