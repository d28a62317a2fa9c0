#pragma once

#include <cstdint>

namespace isotrain {

/// The range of the gradients' fixed-point sums. Tiles are divided by 2^`exponent` on their way in,
/// so a sum counts multiples of 2^(`exponent` - 44). It follows only from what is the same in every
/// layout: whether any tile was too large, and the gradient's norm.
struct SumRange {
  /// The divisor, and its product with the loss scale, must be normal numbers in fp32.
  static constexpr int kMostExponent = 126;

  std::int64_t exponent = 0;
  std::int64_t calm_steps = 0;  ///< in a row, whose gradients looked fit for a lower exponent

  /// Coarsens the unit, for another try at a step. Returns false if it can go no further.
  bool widen(double loss_scale);

  void after_step(double gradient_norm);
};

}  // namespace isotrain
