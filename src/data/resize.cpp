#include "data/resize.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/numerics/resample.h"

namespace isotrain {

namespace {

constexpr int kFractionBits = 22;

/// One output as a weighted sum of consecutive inputs, in fixed point.
struct Taps {
  int64_t first = 0;
  std::vector<int> weights;
};

/// For `count` outputs from `first` on, of `to` made from `from` inputs that start at `origin`.
std::vector<Taps> filter_for(int64_t origin, int64_t from, int64_t to, int64_t first, int64_t count,
                             Interpolation interpolation) {
  std::vector<Taps> filter(count);
  std::vector<double> exact;
  for (int64_t i = 0; i < count; ++i) {
    filter[i].first = origin + resampling_weights(from, to, first + i,
                                                  interpolation == Interpolation::Bicubic, exact);
    filter[i].weights.reserve(exact.size());
    for (const double weight : exact)
      filter[i].weights.push_back(static_cast<int>(std::lround(weight * (1 << kFractionBits))));
  }
  return filter;
}

constexpr int kHalf = 1 << (kFractionBits - 1);

uint8_t to_pixel(int sum) { return static_cast<uint8_t>(std::clamp(sum >> kFractionBits, 0, 255)); }

void filter_row(const std::vector<Taps>& filter, const uint8_t* row, int64_t channels,
                uint8_t* result) {
  for (const Taps& taps : filter) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const uint8_t* pixel = row + taps.first * channels + channel;
      int sum = kHalf;
      for (size_t i = 0; i < taps.weights.size(); ++i) sum += taps.weights[i] * pixel[i * channels];
      *result++ = to_pixel(sum);
    }
  }
}

Image across_then_down(const Image& image, const Rectangle& part, int64_t height, int64_t width,
                       const Rectangle& kept, Interpolation interpolation) {
  const int64_t channels = image.shape.c;
  const std::vector<Taps> across =
      filter_for(part.left, part.width, width, kept.left, kept.width, interpolation);
  const std::vector<Taps> down =
      filter_for(part.top, part.height, height, kept.top, kept.height, interpolation);
  const int64_t first_row = down.front().first;
  const int64_t rows = down.back().first + std::ssize(down.back().weights) - first_row;
  const int64_t line = kept.width * channels;

  std::vector<uint8_t> narrowed(rows * line);
  for (int64_t row = 0; row < rows; ++row) {
    filter_row(across, &image.pixels[(first_row + row) * image.shape.w * channels], channels,
               &narrowed[row * line]);
  }

  Image result{{1, kept.height, kept.width, channels, DType::U8},
               std::vector<uint8_t>(kept.height * line)};
  std::vector<int> sums(line);
  for (int64_t row = 0; row < kept.height; ++row) {
    std::ranges::fill(sums, kHalf);
    const uint8_t* source = &narrowed[(down[row].first - first_row) * line];
    for (const int weight : down[row].weights) {
      for (int64_t i = 0; i < line; ++i) sums[i] += weight * source[i];
      source += line;
    }
    std::ranges::transform(sums, &result.pixels[row * line], to_pixel);
  }
  return result;
}

}  // namespace

Image resize(const Image& image, const Rectangle& part, int64_t height, int64_t width,
             const Rectangle& kept, Interpolation interpolation) {
  // Each pass rounds, so their order shows. This is the order of Pillow 13.
  if (part.height - height <= std::max<int64_t>(2 * (part.width - width), 0))
    return across_then_down(image, part, height, width, kept, interpolation);
  const Image lower = across_then_down(image, part, height, part.width,
                                       {kept.top, 0, kept.height, part.width}, interpolation);
  return across_then_down(lower, {0, 0, kept.height, part.width}, kept.height, width,
                          {0, kept.left, kept.height, kept.width}, interpolation);
}

void require_convertible(int64_t from_channels, int64_t to_channels) {
  if (from_channels == to_channels || from_channels == 1 ||
      (from_channels == 3 && to_channels == 1))
    return;
  refuse("the data has {0} channels and the model takes {1}; use --in-chans {0}", from_channels,
         to_channels);
}

Image with_channels(Image image, int64_t channels) {
  if (image.shape.c == channels) return image;
  Image result{image.shape, std::vector<uint8_t>(image.shape.rows() * channels)};
  result.shape.c = channels;
  for (int64_t i = 0; i < image.shape.rows(); ++i) {
    const uint8_t* pixel = &image.pixels[i * image.shape.c];
    // ITU-R BT.601, in sixteen bits.
    const int grey = image.shape.c == 1
                         ? pixel[0]
                         : (19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + 32768) >> 16;
    std::fill_n(&result.pixels[i * channels], channels, static_cast<uint8_t>(grey));
  }
  return result;
}

}  // namespace isotrain
