#pragma once

#include <array>

#include "config/resizing.h"
#include "data/dataset.h"

namespace isotrain {

/// A result's pixel (x, y) is the image's at (a x + b y + c, d x + e y + f).
using AffineMap = std::array<double, 6>;

/// Against the clock, about the centre.
AffineMap rotation(const Shape& image, double degrees);

/// How a warp samples an image, and the colour of what lies outside it.
struct Sampling {
  Interpolation interpolation = Interpolation::Bilinear;
  std::array<uint8_t, 3> fill{128, 128, 128};
};

/// Pillow's Image.transform, of a grey or RGB image.
Image warp(const Image& image, const AffineMap& map, const Sampling& sampling);

}  // namespace isotrain
