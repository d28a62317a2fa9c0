#pragma once

#include <optional>

#include "config/job.h"
#include "data/augment/policies.h"

namespace isotrain {

/// How a stored image becomes a model's input.
struct Preprocessing {
  Shape input;
  Resizing resizing = {};
  /// Where the centre lies between two pixels, transformers rounds down and torchvision to even.
  bool crop_rounds_down = false;
  Augmentation augmentation = Augmentation::None;
  std::optional<RandAugment> policy = {};
  double jitter = 0;
  std::array<uint8_t, 3> fill = {};  ///< of what the policy's warps uncover
  std::optional<int> evaluation_side = {};

  Shape evaluation_input() const {
    return {1, evaluation_side.value_or(input.h), evaluation_side.value_or(input.w), input.c,
            input.type};
  }

  Image for_evaluation(const Image& image) const { return centred(image, evaluation_input()); }

  /// `random` is the field of this sample in this epoch.
  Image for_training(const Image& image, const RandomField& random) const;
  /// The same, without decoding more than it needs.
  Image for_training(const Dataset& data, int64_t index, const RandomField& random) const;

  Image centred(const Image& image, const Shape& shape) const;
  Image cropped_and_flipped(const Image& image, Draws& draws) const;
};

}  // namespace isotrain
