#include "data/augment/affine.h"

#include <algorithm>
#include <cmath>

#include "base/numerics/elementary.h"

namespace isotrain {

namespace {

/// A pixel's channels, and whatever follows them.
using Whole [[gnu::vector_size(16)]] = int32_t;
using Real [[gnu::vector_size(32)]] = double;

constexpr int64_t kAffineMargin = 2;

/// An image in 32 bits, whose outermost pixels are repeated around it.
class Padded {
 public:
  explicit Padded(const Image& image)
      : step(image.shape.c),
        line((image.shape.w + 2 * kAffineMargin) * step),
        values_((image.shape.h + 2 * kAffineMargin) * line + 4) {
    const int64_t length = image.shape.w * step;
    for (int64_t row = 0; row < image.shape.h + 2 * kAffineMargin; ++row) {
      const uint8_t* from =
          &image.pixels[std::clamp<int64_t>(row - kAffineMargin, 0, image.shape.h - 1) * length];
      int32_t* to = &values_[row * line];
      for (int i = 0; i < kAffineMargin; ++i) to = std::copy_n(from, step, to);
      to = std::copy_n(from, length, to);
      for (int i = 0; i < kAffineMargin; ++i) to = std::copy_n(from + length - step, step, to);
    }
  }

  const int32_t* at(int64_t row, int64_t column) const {
    return &values_[(row + kAffineMargin) * line + (column + kAffineMargin) * step];
  }

  int64_t step, line;

 private:
  std::vector<int32_t> values_;
};

Real load(const int32_t* pixel) {
  return Real{static_cast<double>(pixel[0]), static_cast<double>(pixel[1]),
              static_cast<double>(pixel[2]), static_cast<double>(pixel[3])};
}

/// Between `tap(0)` and `tap(1)`.
template <bool kCubic, class Tap>
Real interpolate(Tap tap, double by) {
  const Real from = tap(0);
  const Real to = tap(1);
  if constexpr (!kCubic) return from + (to - from) * by;
  const Real before = tap(-1);
  const Real after = tap(2);
  const Real square = 2 * (before - from) + to - after;
  const Real cube = from - before - to + after;
  return from + by * (to - before + by * (square + by * cube));
}

template <bool kCubic>
Image warp_with(const Image& image, const AffineMap& map, const std::array<uint8_t, 3>& fill) {
  const Padded source(image);
  const Shape shape = image.shape;
  Image result{shape, std::vector<uint8_t>(image.pixels.size())};
  uint8_t* to = result.pixels.data();
  const auto [a, b, c, d, e, f] = map;
  for (int64_t row = 0; row < shape.h; ++row) {
    for (int64_t column = 0; column < shape.w; ++column, to += shape.c) {
      const double across = static_cast<double>(column) + 0.5;
      const double down = static_cast<double>(row) + 0.5;
      const double x = a * across + b * down + c;
      const double y = d * across + e * down + f;
      Whole value{fill[0], fill[1], fill[2], 0};
      if (x >= 0 && y >= 0 && x < static_cast<double>(shape.w) &&
          y < static_cast<double>(shape.h)) {
        const double left = std::floor(x - 0.5);
        const double top = std::floor(y - 0.5);
        const int32_t* corner = source.at(static_cast<int64_t>(top), static_cast<int64_t>(left));
        const auto in_row = [&](int i) {
          return interpolate<kCubic>(
              [&](int j) { return load(corner + i * source.line + j * source.step); },
              x - 0.5 - left);
        };
        value = __builtin_convertvector(interpolate<kCubic>(in_row, y - 0.5 - top), Whole);
        value = value < 0 ? 0 : value;
        value = value > 255 ? 255 : value;
      }
      to[0] = static_cast<uint8_t>(value[0]);
      if (shape.c == 1) continue;
      to[1] = static_cast<uint8_t>(value[1]);
      to[2] = static_cast<uint8_t>(value[2]);
    }
  }
  return result;
}

}  // namespace

AffineMap rotation(const Shape& image, double degrees) {
  const portable::UnitVector unit = portable::at_half_turns(-degrees / 180);
  const auto to_15_places = [](double value) { return std::round(value * 1e15) / 1e15; };
  const double cos = to_15_places(unit.cos);
  const double sin = to_15_places(unit.sin);
  const double x = static_cast<double>(image.w) / 2;
  const double y = static_cast<double>(image.h) / 2;
  return {cos, sin, -cos * x - sin * y + x, -sin, cos, sin * x - cos * y + y};
}

[[gnu::flatten]] Image warp(const Image& image, const AffineMap& map, const Sampling& sampling) {
  return sampling.interpolation == Interpolation::Bicubic
             ? warp_with<true>(image, map, sampling.fill)
             : warp_with<false>(image, map, sampling.fill);
}

}  // namespace isotrain
