#pragma once

#include <vector>

#include "base/integers.h"
#include "config/resizing.h"

// Pretrained weights for another input than they were trained on, changed as timm changes them.

namespace isotrain {

/// Adapts filters of three channels, each of `taps` values. One channel gets their sum. More get
/// the three repeated, and scaled to keep their sum.
std::vector<float> adapt_stem(const std::vector<float>& filters, int64_t taps, int64_t channels);

/// The class token's position embedding stays, and the patches' are resized like an image.
std::vector<float> resample_positions(const std::vector<float>& embedding, Sides from, Sides to,
                                      bool has_class = true, bool antialiased = true);

}  // namespace isotrain
