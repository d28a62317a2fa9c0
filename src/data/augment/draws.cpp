#include "data/augment/draws.h"

#include <cmath>

#include "base/numerics/elementary.h"

namespace isotrain {

double Draws::normal() {
  const double radius = std::sqrt(-2 * portable::log(above_zero()));
  return radius * portable::at_half_turns(between(0, 2)).cos;
}

/// Marsaglia and Tsang, 2000, for one more than the shape, and then their way back to it.
double Draws::log_of_gamma(double shape) {
  const double d = shape + 2.0 / 3;
  for (;;) {
    const double x = normal();
    const double root = 1 + x / std::sqrt(9 * d);
    const double v = root * root * root;
    if (v > 0 && portable::log(above_zero()) < x * x / 2 + d - d * v + d * portable::log(v))
      return portable::log(d * v) + portable::log(above_zero()) / shape;
  }
}

double Draws::beta(double alpha) {
  const double first = log_of_gamma(alpha);
  return 1 / (1 + portable::exp(log_of_gamma(alpha) - first));
}

}  // namespace isotrain
