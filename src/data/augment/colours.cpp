#include "data/augment/colours.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "data/resize.h"

namespace isotrain {

namespace {

constexpr int kLevels = 256;
using Histogram = std::array<int64_t, kLevels>;
using Table = std::array<uint8_t, kLevels>;

template <class Change>
Image mapped(Image image, Change change) {
  for (uint8_t& pixel : image.pixels) pixel = change(pixel);
  return image;
}

/// `fill(histogram, darkest, lightest, table)` may change a table that changes nothing.
template <class Fill>
Image by_histogram(Image image, Fill fill) {
  const int64_t channels = image.shape.c;
  const std::span pixels(image.pixels);
  for (int64_t channel = 0; channel < channels; ++channel) {
    Histogram counts{};
    for (int64_t i = channel; i < std::ssize(pixels); i += channels) ++counts[pixels[i]];
    int darkest = 0;
    int lightest = kLevels - 1;
    while (counts[darkest] == 0) ++darkest;
    while (counts[lightest] == 0) --lightest;
    Table table{};
    std::iota(table.begin(), table.end(), 0);
    if (darkest < lightest) fill(counts, darkest, lightest, table);
    for (int64_t i = channel; i < std::ssize(pixels); i += channels) pixels[i] = table[pixels[i]];
  }
  return image;
}

uint8_t blend(int from, int to, float factor) {
  const float mixed = static_cast<float>(from) + factor * static_cast<float>(to - from);
  return static_cast<uint8_t>(std::clamp(static_cast<int>(mixed), 0, 255));
}

Image away_from(const Image& plain, Image image, double factor) {
  std::ranges::transform(
      plain.pixels, image.pixels, image.pixels.begin(),
      [by = static_cast<float>(factor)](int from, int to) { return blend(from, to, by); });
  return image;
}

Image away_from(int grey, Image image, double factor) {
  return mapped(std::move(image), [grey, by = static_cast<float>(factor)](int pixel) {
    return blend(grey, pixel, by);
  });
}

/// A pixel counts five times as much as each of its eight neighbours. The border stays.
Image smoothed(const Image& image) {
  Image result = image;
  const int64_t step = image.shape.c;
  const int64_t line = image.shape.w * step;
  for (int64_t row = 1; row + 1 < image.shape.h; ++row) {
    const uint8_t* middle = &image.pixels[row * line];
    uint8_t* __restrict to = &result.pixels[row * line];
    const auto column = [&](int64_t i) { return middle[i - line] + middle[i] + middle[i + line]; };
    for (int64_t i = step; i < line - step; ++i) {
      const auto sum = static_cast<uint16_t>(column(i - step) + column(i) + column(i + step) +
                                             4 * middle[i] + 6);
      to[i] = static_cast<uint8_t>(sum / 13);
    }
  }
  return result;
}

}  // namespace

Image auto_contrast(Image image) {
  return by_histogram(std::move(image), [](const Histogram&, int low, int high, Table& table) {
    const double scale = 255.0 / (high - low);
    for (int i = 0; i < kLevels; ++i)
      table[i] =
          static_cast<uint8_t>(std::clamp(static_cast<int>(i * scale - low * scale), 0, 255));
  });
}

Image equalize(Image image) {
  const int64_t pixels = image.shape.rows();
  return by_histogram(std::move(image), [&](const Histogram& counts, int, int high, Table& table) {
    const int64_t step = (pixels - counts[high]) / 255;
    int64_t below = step / 2;
    for (int i = 0; step > 0 && i < kLevels; below += counts[i++])
      table[i] = static_cast<uint8_t>(std::min<int64_t>(below / step, 255));
  });
}

Image invert(Image image) { return solarize(std::move(image), 0); }

Image posterize(Image image, int bits) {
  const auto mask = static_cast<uint8_t>(0xFF00U >> std::clamp(bits, 0, 8));
  return mapped(std::move(image), [mask](uint8_t pixel) { return pixel & mask; });
}

Image solarize(Image image, int threshold) {
  return mapped(std::move(image),
                [threshold](int pixel) { return pixel < threshold ? pixel : 255 - pixel; });
}

Image solarize_add(Image image, int amount) {
  return mapped(std::move(image), [amount](int pixel) {
    return pixel < 128 ? std::min(pixel + amount, 255) : pixel;
  });
}

Image saturate(Image image, double factor) {
  const Image grey = with_channels(with_channels(image, 1), image.shape.c);
  return away_from(grey, std::move(image), factor);
}

Image contrast(Image image, double factor) {
  const std::vector<uint8_t> grey = with_channels(image, 1).pixels;
  const int64_t sum = std::accumulate(grey.begin(), grey.end(), int64_t{0});
  const auto mean = static_cast<int>((2 * sum + std::ssize(grey)) / (2 * std::ssize(grey)));
  return away_from(mean, std::move(image), factor);
}

Image brighten(Image image, double factor) { return away_from(0, std::move(image), factor); }

Image sharpen(Image image, double factor) {
  const Image smooth = smoothed(image);
  return away_from(smooth, std::move(image), factor);
}

}  // namespace isotrain
