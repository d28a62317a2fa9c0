#pragma once

#include <cstdint>

namespace isotrain {

enum class Loss : std::uint8_t {
  CrossEntropy,        ///< the mean over the batch, for one class a sample
  SquaredError,        ///< the mean over all outputs of the batch
  Sum,                 ///< of all outputs of the batch
  SoftCrossEntropy,    ///< the mean over the batch, for a probability of each class
  BinaryCrossEntropy,  ///< the mean over all outputs of the batch, for a probability of each
  Custom,              ///< the mean over the batch of `ModelDefinition::custom_loss`
};

}  // namespace isotrain
