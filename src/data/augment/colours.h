#pragma once

#include "data/dataset.h"

// Operations on grey or RGB images that give Pillow's pixels.

namespace isotrain {

Image auto_contrast(Image image);
Image equalize(Image image);
Image invert(Image image);
Image posterize(Image image, int bits);
/// Inverts from `threshold` on.
Image solarize(Image image, int threshold);
/// Adds to the darker half.
Image solarize_add(Image image, int amount);

// A factor of 1 changes nothing, and one of 0 removes all.
Image saturate(Image image, double factor);
Image contrast(Image image, double factor);
Image brighten(Image image, double factor);
Image sharpen(Image image, double factor);

}  // namespace isotrain
