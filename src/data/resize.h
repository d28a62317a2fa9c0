#pragma once

#include "config/job.h"
#include "data/dataset.h"

namespace isotrain {

/// Cuts `part` out of an image, resizes that to `height` x `width`, and returns the `kept` part of
/// the result. It is antialiased, and rounds as Pillow does, on which torchvision and transformers
/// rely.
Image resize(const Image& image, const Rectangle& part, int64_t height, int64_t width,
             const Rectangle& kept, Interpolation interpolation);

/// Repeats grey into each channel, or reduces RGB to its luma.
Image with_channels(Image image, int64_t channels);

/// Refuses what `with_channels` cannot do.
void require_convertible(int64_t from_channels, int64_t to_channels);

}  // namespace isotrain
