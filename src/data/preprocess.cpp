#include "data/preprocess.h"

#include <algorithm>
#include <cmath>

#include "base/numerics/elementary.h"
#include "data/resize.h"

namespace isotrain {

namespace {

/// A sample's random numbers, one after another.
class Draws {
 public:
  explicit Draws(const RandomField& field) : field_(field) {}

  double between(double low, double high) { return low + (high - low) * next() * 0x1p-32; }
  int64_t up_to(int64_t most) { return static_cast<int64_t>(uint64_t{next()} * (most + 1) >> 32U); }

 private:
  uint32_t next() { return field_.bits(position_++)[0]; }

  RandomField field_;
  uint64_t position_ = 0;
};

Rectangle all_of(const Shape& shape) { return {0, 0, shape.h, shape.w}; }

/// From 8% to all of the area, with sides from 3:4 to 4:3 (Szegedy et al., 2015). After ten draws
/// that do not fit, the centre.
Rectangle random_part(const Shape& shape, Draws& draws) {
  constexpr double kWidest = 4.0 / 3;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = static_cast<double>(shape.rows()) * draws.between(0.08, 1);
    const double ratio = portable::pow(kWidest, draws.between(-1, 1));
    const int64_t width = std::llround(std::sqrt(area * ratio));
    const int64_t height = std::llround(std::sqrt(area / ratio));
    if (width < 1 || width > shape.w || height < 1 || height > shape.h) continue;
    return {draws.up_to(shape.h - height), draws.up_to(shape.w - width), height, width};
  }
  const int64_t height =
      std::min<int64_t>(shape.h, std::llround(static_cast<double>(shape.w) * kWidest));
  const int64_t width =
      std::min<int64_t>(shape.w, std::llround(static_cast<double>(shape.h) * kWidest));
  return {(shape.h - height) / 2, (shape.w - width) / 2, height, width};
}

/// Moves an image, with black where it has left, and perhaps mirrors it.
Image shifted(const Image& image, int64_t down, int64_t right, bool mirror) {
  const Shape& shape = image.shape;
  Image result{shape, std::vector<uint8_t>(image.pixels.size())};
  for (int64_t row = std::max<int64_t>(down, 0); row < std::min(shape.h + down, shape.h); ++row) {
    for (int64_t column = std::max<int64_t>(right, 0); column < std::min(shape.w + right, shape.w);
         ++column) {
      const uint8_t* from = &image.pixels[((row - down) * shape.w + column - right) * shape.c];
      uint8_t* to =
          &result.pixels[(row * shape.w + (mirror ? shape.w - 1 - column : column)) * shape.c];
      for (int64_t channel = 0; channel < shape.c; ++channel) to[channel] = from[channel];
    }
  }
  return result;
}

}  // namespace

Image Preprocessing::for_evaluation(const Image& image) const {
  const Shape& from = image.shape;
  int64_t height = input.h;
  int64_t width = input.w;
  if (resizing.crop_pct && resizing.crop_mode == CropMode::Squash) {
    height = side_before_crop(input.h, *resizing.crop_pct);
    width = side_before_crop(input.w, *resizing.crop_pct);
  } else if (resizing.crop_pct) {
    const int64_t side = side_before_crop(std::max(input.h, input.w), *resizing.crop_pct);
    height = side * from.h / std::min(from.h, from.w);
    width = side * from.w / std::min(from.h, from.w);
  }
  if (from.h == input.h && from.w == input.w && height == input.h && width == input.w)
    return with_channels(image, input.c);
  const auto margin = [&](int64_t spare) {
    return spare / 2 + (crop_rounds_down ? 0 : spare % 4 / 3);
  };
  const Rectangle centre{margin(height - input.h), margin(width - input.w), input.h, input.w};
  return with_channels(resize(image, all_of(from), height, width, centre, resizing.interpolation),
                       input.c);
}

Image Preprocessing::for_training(const Image& image, const RandomField& random) const {
  if (augmentation == Augmentation::None) return for_evaluation(image);
  Draws draws(random);
  const bool mirror = draws.up_to(1) == 1;
  if (augmentation == Augmentation::ImageNet) {
    const Rectangle part = random_part(image.shape, draws);
    return shifted(
        with_channels(resize(image, part, input.h, input.w, all_of(input), resizing.interpolation),
                      input.c),
        0, 0, mirror);
  }
  constexpr int64_t kPadding = 4;
  const int64_t down = draws.up_to(2 * kPadding) - kPadding;
  const int64_t right = draws.up_to(2 * kPadding) - kPadding;
  return shifted(for_evaluation(image), down, right, mirror);
}

}  // namespace isotrain
