#pragma once

#include <optional>

#include "base/numerics/random.h"
#include "config/job.h"
#include "data/dataset.h"

namespace isotrain {

/// How a stored image becomes a model's input.
struct Preprocessing {
  Shape input;
  Resizing resizing = {};
  /// Where the centre lies between two pixels, transformers rounds down and torchvision to even.
  bool crop_rounds_down = false;
  Augmentation augmentation = Augmentation::None;

  Image for_evaluation(const Image& image) const;

  /// `random` is the field of this sample in this epoch.
  Image for_training(const Image& image, const RandomField& random) const;
};

}  // namespace isotrain
