#pragma once

#include <cstdint>

namespace isotrain {

/// A function of each element x, as PyTorch defines it. Some have the constants a and b.
enum class Nonlinearity : std::uint8_t {
  Affine,  ///< a x + b
  Clamp,   ///< to from a to b; ReLU6 is 0 and 6
  Elu,     ///< a is alpha
  GeluTanh,
  HardSigmoid,
  HardSwish,
  LeakyRelu,  ///< a is the slope below zero
  Sigmoid,
  Silu,
  Tanh,
};

}  // namespace isotrain
