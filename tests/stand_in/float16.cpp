#include "tests/stand_in/float16.h"

#include <Eigen/Core>

namespace isotrain::stand_in {

using Eigen::numext::bit_cast;

std::uint16_t to_16_bits(DType type, float value) {
  return type == DType::BF16 ? bit_cast<std::uint16_t>(Eigen::bfloat16(value))
                             : bit_cast<std::uint16_t>(Eigen::half(value));
}

float from_16_bits(DType type, std::uint16_t bits) {
  return type == DType::BF16 ? static_cast<float>(bit_cast<Eigen::bfloat16>(bits))
                             : static_cast<float>(bit_cast<Eigen::half>(bits));
}

}  // namespace isotrain::stand_in
