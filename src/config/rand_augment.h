#pragma once

#include <string_view>

namespace isotrain {

/// What a policy in timm's notation, such as rand-m9-mstd0.5-inc1, says.
struct RandAugment {
  double magnitude = 10;
  double deviation = 0;  ///< above 100, the magnitude is uniform from 0
  double largest_magnitude = 10;
  int layers = 2;
  double probability = 0.5;
  bool increasing = false;  ///< every operation grows stronger with the magnitude
};

/// Throws an InputError with the reason alone.
RandAugment parse_rand_augment(std::string_view policy);

}  // namespace isotrain
