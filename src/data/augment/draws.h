#pragma once

#include "base/numerics/random.h"

namespace isotrain {

/// A field's random numbers, one after another. They are the same on every machine.
class Draws {
 public:
  explicit Draws(const RandomField& field) : field_(field) {}

  double between(double low, double high) { return low + (high - low) * next() * 0x1p-32; }
  int64_t up_to(int64_t most) { return static_cast<int64_t>(uint64_t{next()} * (most + 1) >> 32U); }
  bool chance(double probability) { return between(0, 1) < probability; }
  double normal();
  /// A draw from the symmetric beta distribution.
  double beta(double alpha);

 private:
  uint32_t next() { return field_.bits(position_++)[0]; }
  double above_zero() { return (next() + 0.5) * 0x1p-32; }
  double log_of_gamma(double shape);

  RandomField field_;
  uint64_t position_ = 0;
};

}  // namespace isotrain
