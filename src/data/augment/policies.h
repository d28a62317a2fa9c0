#pragma once

#include "config/rand_augment.h"
#include "data/augment/affine.h"
#include "data/augment/draws.h"

namespace isotrain {

/// RandAugment's operations, in timm's order.
enum class ImageOperation : uint8_t {
  AutoContrast,
  Equalize,
  Invert,
  Rotate,
  Posterize,
  Solarize,
  SolarizeAdd,
  Color,
  Contrast,
  Brightness,
  Sharpness,
  ShearX,
  ShearY,
  TranslateX,
  TranslateY,
};
inline constexpr int kImageOperations = 15;

struct DrawnOperation {
  ImageOperation operation;
  double magnitude;  ///< 10 is the usual largest
  bool negated;
  bool increasing;  ///< as in `RandAugment`
};

Image apply(const DrawnOperation& drawn, Image image, const Sampling& sampling);

Image rand_augment(Image image, const RandAugment& policy, const Sampling& sampling, Draws& draws);

/// Brightness, contrast and saturation in a random order, each by a factor within `strength` of 1.
Image jitter_colours(Image image, double strength, Draws& draws);

}  // namespace isotrain
