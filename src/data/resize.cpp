#include "data/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/errors.h"
#include "base/numerics/resample.h"

namespace isotrain {

namespace {

constexpr int kFractionBits = 22;

constexpr int kHalf = 1 << (kFractionBits - 1);

/// Each output is a weighted sum of consecutive inputs, in fixed point.
struct Filter {
  /// For `count` outputs from `first` on, of `to` made from `from` inputs that start at `origin`.
  Filter(int64_t origin, int64_t from, int64_t to, int64_t first, int64_t count,
         Interpolation interpolation) {
    std::vector<double> exact;
    for (int64_t i = 0; i < count; ++i) {
      starts.push_back(origin + resampling_weights(from, to, first + i,
                                                   interpolation == Interpolation::Bicubic, exact));
      for (const double weight : exact)
        weights.push_back(static_cast<int>(std::round(weight * (1 << kFractionBits))));
      ends.push_back(std::ssize(weights));
    }
  }

  std::span<const int> of(int64_t output) const {
    return std::span(weights).subspan(ends[output], ends[output + 1] - ends[output]);
  }
  /// The inputs that any output takes.
  int64_t first() const { return starts.front(); }
  int64_t reach() const { return starts.back() + std::ssize(of(std::ssize(starts) - 1)) - first(); }

  std::vector<int64_t> starts;
  std::vector<int64_t> ends{0};
  std::vector<int> weights;
};

uint8_t to_pixel(int sum) { return static_cast<uint8_t>(std::clamp(sum >> kFractionBits, 0, 255)); }

constexpr int64_t kLanes = 8;
using Lanes [[gnu::vector_size(4 * kLanes)]] = int32_t;

void turn_in(const std::array<const uint8_t*, kLanes> rows, int64_t length,
             int32_t* __restrict to) {
  for (int64_t i = 0; i < length; ++i) {
    for (int64_t lane = 0; lane < kLanes; ++lane) to[i * kLanes + lane] = rows[lane][i];
  }
}

void turn_out(const int32_t* __restrict sums, int64_t line, uint8_t* __restrict rows) {
#pragma omp simd
  for (int64_t i = 0; i < line; ++i) {
    for (int64_t lane = 0; lane < kLanes; ++lane)
      rows[lane * line + i] = to_pixel(sums[i * kLanes + lane]);
  }
}

/// It takes eight rows at a time, each in a lane, so that a tap is one operation for any channels.
std::vector<uint8_t> filter_across(const Image& image, int64_t first_row, int64_t rows,
                                   const Filter& filter) {
  const int64_t channels = image.shape.c;
  const int64_t length = filter.reach() * channels;
  const int64_t line = std::ssize(filter.starts) * channels;
  std::vector<uint8_t> result(round_up(rows, kLanes) * line);
  std::vector<int32_t> turned(kLanes * length);
  std::vector<int32_t> sums(kLanes * line);
  for (int64_t row = 0; row < rows; row += kLanes) {
    std::array<const uint8_t*, kLanes> from{};
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      from[lane] = &image.pixels[((first_row + std::min(row + lane, rows - 1)) * image.shape.w +
                                  filter.first()) *
                                 channels];
    }
    turn_in(from, length, turned.data());
    for (int64_t output = 0; output < std::ssize(filter.starts); ++output) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        const int32_t* input =
            &turned[((filter.starts[output] - filter.first()) * channels + channel) * kLanes];
        Lanes sum = Lanes{} + kHalf;
        for (const int weight : filter.of(output)) {
          Lanes values;
          std::memcpy(&values, input, sizeof(values));
          sum += weight * values;
          input += channels * kLanes;
        }
        std::memcpy(&sums[(output * channels + channel) * kLanes], &sum, sizeof(sum));
      }
    }
    turn_out(sums.data(), line, &result[row * line]);
  }
  return result;
}

Image across_then_down(const Image& image, const Rectangle& part, int64_t height, int64_t width,
                       const Rectangle& kept, Interpolation interpolation) {
  const Filter down(part.top, part.height, height, kept.top, kept.height, interpolation);
  const std::vector<uint8_t> narrowed =
      filter_across(image, down.first(), down.reach(),
                    {part.left, part.width, width, kept.left, kept.width, interpolation});
  const int64_t line = kept.width * image.shape.c;
  Image result{{1, kept.height, kept.width, image.shape.c, DType::U8},
               std::vector<uint8_t>(kept.height * line)};
  std::vector<int> sums(line);
  for (int64_t row = 0; row < kept.height; ++row) {
    std::ranges::fill(sums, kHalf);
    const uint8_t* source = &narrowed[(down.starts[row] - down.first()) * line];
    for (const int weight : down.of(row)) {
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
  const uint8_t* __restrict from = image.pixels.data();
  uint8_t* __restrict to = result.pixels.data();
  const int64_t pixels = image.shape.rows();
  if (channels == 1) {  // ITU-R BT.601, in sixteen bits
    for (int64_t i = 0; i < pixels; ++i, from += 3)
      to[i] =
          static_cast<uint8_t>((19595 * from[0] + 38470 * from[1] + 7471 * from[2] + 32768) >> 16);
  } else if (channels == 3) {
    for (int64_t i = 0; i < pixels; ++i, to += 3) to[0] = to[1] = to[2] = from[i];
  } else {
    for (int64_t i = 0; i < pixels; ++i) std::fill_n(to + i * channels, channels, from[i]);
  }
  return result;
}

}  // namespace isotrain
