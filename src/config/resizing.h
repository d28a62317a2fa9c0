#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace isotrain {

/// The statistics of ImageNet's pixels in [0, 1], as torchvision has them.
inline constexpr std::array kImageNetMean{0.485, 0.456, 0.406};
inline constexpr std::array kImageNetDeviation{0.229, 0.224, 0.225};

enum class Interpolation : std::uint8_t { Bilinear, Bicubic };

/// Whether an image keeps its proportions before the centre is cropped.
enum class CropMode : std::uint8_t { Center, Squash };

/// The size of an image, in pixels.
struct Sides {
  int height = 0, width = 0;

  static constexpr Sides square(int side) { return {side, side}; }
  bool operator==(const Sides&) const = default;
};

/// How an image gets the size of a model's input.
struct Resizing {
  /// The share of the shorter side that a centre crop keeps. Without one, the image is stretched.
  std::optional<double> crop_pct;
  Interpolation interpolation = Interpolation::Bilinear;
  CropMode crop_mode = CropMode::Center;
};

/// 256, for a crop of 224 at 0.875.
constexpr std::int64_t side_before_crop(std::int64_t cropped_side, double crop_pct) {
  return static_cast<std::int64_t>(static_cast<double>(cropped_side) / crop_pct + 1e-9);
}

}  // namespace isotrain
