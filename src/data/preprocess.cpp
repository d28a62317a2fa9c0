#include "data/preprocess.h"

#include <algorithm>
#include <cmath>

#include "base/numerics/elementary.h"
#include "data/resize.h"

namespace isotrain {

namespace {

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

/// Moves an image, with black where it has left.
Image shifted(const Image& image, int64_t down, int64_t right) {
  const Shape& shape = image.shape;
  Image result{shape, std::vector<uint8_t>(image.pixels.size())};
  const int64_t length = std::max<int64_t>(shape.w - std::abs(right), 0) * shape.c;
  for (int64_t row = std::max<int64_t>(down, 0);
       length > 0 && row < std::min(shape.h + down, shape.h); ++row) {
    std::copy_n(&image.pixels[((row - down) * shape.w + std::max<int64_t>(-right, 0)) * shape.c],
                length, &result.pixels[(row * shape.w + std::max<int64_t>(right, 0)) * shape.c]);
  }
  return result;
}

Image mirrored(Image image) {
  const int64_t channels = image.shape.c;
  const int64_t line = image.shape.w * channels;
  for (uint8_t* row = image.pixels.data(); row != std::to_address(image.pixels.end());
       row += line) {
    std::reverse(row, row + line);
    for (int64_t i = 0; channels == 3 && i < line; i += 3) std::swap(row[i], row[i + 2]);
    for (int64_t i = 0; channels != 3 && i < line; i += channels)
      std::reverse(row + i, row + i + channels);
  }
  return image;
}

}  // namespace

Image Preprocessing::centred(const Image& image, const Shape& shape) const {
  const Shape& from = image.shape;
  int64_t height = shape.h;
  int64_t width = shape.w;
  if (resizing.crop_pct && resizing.crop_mode == CropMode::Squash) {
    height = side_before_crop(shape.h, *resizing.crop_pct);
    width = side_before_crop(shape.w, *resizing.crop_pct);
  } else if (resizing.crop_pct) {
    const int64_t side = side_before_crop(std::max(shape.h, shape.w), *resizing.crop_pct);
    height = side * from.h / std::min(from.h, from.w);
    width = side * from.w / std::min(from.h, from.w);
  }
  if (from.h == shape.h && from.w == shape.w && height == shape.h && width == shape.w)
    return with_channels(image, shape.c);
  const auto margin = [&](int64_t spare) {
    return spare / 2 + (crop_rounds_down ? 0 : spare % 4 / 3);
  };
  const Rectangle centre{margin(height - shape.h), margin(width - shape.w), shape.h, shape.w};
  return with_channels(resize(image, all_of(from), height, width, centre, resizing.interpolation),
                       shape.c);
}

Image Preprocessing::cropped_and_flipped(const Image& image, Draws& draws) const {
  if (augmentation == Augmentation::None) return centred(image, input);
  const bool mirror = draws.up_to(1) == 1;
  Image result;
  if (augmentation == Augmentation::ImageNet) {
    const Rectangle part = random_part(image.shape, draws);
    result = with_channels(
        resize(image, part, input.h, input.w, all_of(input), resizing.interpolation), input.c);
  } else {
    constexpr int64_t kPadding = 4;
    const int64_t down = draws.up_to(2 * kPadding) - kPadding;
    result = shifted(centred(image, input), down, draws.up_to(2 * kPadding) - kPadding);
  }
  return mirror ? mirrored(std::move(result)) : std::move(result);
}

Image Preprocessing::for_training(const Image& image, const RandomField& random) const {
  Draws draws(random);
  Image result = cropped_and_flipped(image, draws);
  if (policy)
    return rand_augment(std::move(result), *policy, {resizing.interpolation, fill}, draws);
  return jitter > 0 ? jitter_colours(std::move(result), jitter, draws) : std::move(result);
}

Image Preprocessing::for_training(const Dataset& data, int64_t index,
                                  const RandomField& random) const {
  if (augmentation != Augmentation::ImageNet) return for_training(data.read(index), random);
  const auto wanted = [&](const Shape& shape) {
    Draws draws(random);
    draws.up_to(1);  // the flip
    return random_part(shape, draws);
  };
  return for_training(data.read_part(index, wanted), random);
}

}  // namespace isotrain
