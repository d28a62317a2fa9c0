#include "data/augment/policies.h"

#include <algorithm>

#include "data/augment/colours.h"

namespace isotrain {

Image apply(const DrawnOperation& drawn, Image image, const Sampling& sampling) {
  const double level = drawn.magnitude / 10;
  const double signed_level = drawn.negated ? -level : level;
  const double factor =
      drawn.increasing ? std::max(0.1, 1 + signed_level * 0.9) : level * 1.8 + 0.1;
  // For an operation that does less with a larger argument.
  const auto of = [&](int most) {
    const int share = std::min(static_cast<int>(level * most), 256);
    return drawn.increasing ? most - share : share;
  };
  const double shear = signed_level * 0.3;
  const double shift = signed_level * 0.45;
  switch (drawn.operation) {
    case ImageOperation::AutoContrast:
      return auto_contrast(std::move(image));
    case ImageOperation::Equalize:
      return equalize(std::move(image));
    case ImageOperation::Invert:
      return invert(std::move(image));
    case ImageOperation::Rotate:
      return warp(image, rotation(image.shape, signed_level * 30), sampling);
    case ImageOperation::Posterize:
      return posterize(std::move(image), of(4));
    case ImageOperation::Solarize:
      return solarize(std::move(image), of(256));
    case ImageOperation::SolarizeAdd:
      return solarize_add(std::move(image), std::min(static_cast<int>(level * 110), 128));
    case ImageOperation::Color:
      return saturate(std::move(image), factor);
    case ImageOperation::Contrast:
      return contrast(std::move(image), factor);
    case ImageOperation::Brightness:
      return brighten(std::move(image), factor);
    case ImageOperation::Sharpness:
      return sharpen(std::move(image), factor);
    case ImageOperation::ShearX:
      return warp(image, {1, shear, 0, 0, 1, 0}, sampling);
    case ImageOperation::ShearY:
      return warp(image, {1, 0, 0, shear, 1, 0}, sampling);
    case ImageOperation::TranslateX:
      return warp(image, {1, 0, shift * static_cast<double>(image.shape.w), 0, 1, 0}, sampling);
    case ImageOperation::TranslateY:
      return warp(image, {1, 0, 0, 0, 1, shift * static_cast<double>(image.shape.h)}, sampling);
  }
  return image;
}

Image rand_augment(Image image, const RandAugment& policy, const Sampling& sampling, Draws& draws) {
  for (int layer = 0; layer < policy.layers; ++layer) {
    const auto operation = static_cast<ImageOperation>(draws.up_to(kImageOperations - 1));
    if (!draws.chance(policy.probability)) continue;
    const double magnitude = policy.deviation > 100
                                 ? draws.between(0, policy.magnitude)
                                 : policy.magnitude + policy.deviation * draws.normal();
    image = apply({operation, std::clamp(magnitude, 0.0, policy.largest_magnitude),
                   draws.chance(0.5), policy.increasing},
                  std::move(image), sampling);
  }
  return image;
}

Image jitter_colours(Image image, double strength, Draws& draws) {
  std::array changes{brighten, contrast, saturate};
  for (int left = 3; left > 0; --left) {
    std::swap(changes.at(left - 1), changes.at(draws.up_to(left - 1)));
    image = changes.at(left - 1)(std::move(image),
                                 draws.between(std::max(1 - strength, 0.0), 1 + strength));
  }
  return image;
}

}  // namespace isotrain
