#pragma once

#include <array>
#include <span>

#include "base/integers.h"

namespace isotrain {

/// The numbers are part of what a seed means: append, never renumber.
enum class Purpose : uint8_t {
  InitialWeights = 1,
  Shuffle = 2,
  SyntheticPixels = 3,
  SyntheticLabels = 4,
  Holdout = 5,
  Dropout = 6,
  DropPath = 7,
  Augmentation = 8,
  Mixing = 9,
  Erasing = 10,
  ErasingNoise = 11,
  Uniform = 12,
};

/// Random numbers as a pure function of their coordinates (Philox4x32-10). Nothing has state, so
/// it cannot matter which rank asks, or when.
struct RandomField {
  int64_t seed;
  Purpose purpose;
  uint32_t round = 0;    ///< the step, epoch or split
  uint32_t subject = 0;  ///< the sample or tensor

  /// The 128 bits at a position below 2^56.
  std::array<uint32_t, 4> bits(uint64_t position) const;

  /// Each fills `out` with the field's elements from the first on.
  void fill_bytes(std::span<uint8_t> out) const;
  void fill_uniform(std::span<float> out, float bound) const;  ///< in (-bound, bound)
  void fill_normal(std::span<float> out, float deviation) const;
};

}  // namespace isotrain
