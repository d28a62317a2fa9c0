#pragma once

#include "backend/common/formulas.h"
#include "backend/cuda/divisor.h"
#include "backend/cuda/platform.cuh"
#include "ir/scratch/winograd.h"

namespace isotrain::cuda {

#include "backend/common/winograd_transforms.inc"

/// Some of the squares of images. Their transforms are 36 matrices, with a row for each square.
struct SquareRange {
  SquareRange(const Shape& images, int64_t first_square, int64_t squares)
      : down(Squares(images).down),
        across(Squares(images).across),
        height(static_cast<int>(images.h)),
        width(static_cast<int>(images.w)),
        first(static_cast<int>(first_square)),
        count(static_cast<int>(squares)) {}

  /// Where a square begins.
  struct Corner {
    int sample, row, column;
  };

  __device__ Corner corner(int square) const {
    const auto [band, column] = across.divide(first + square);
    const auto [sample, row] = down.divide(band);
    return {sample, 4 * row, 4 * column};
  }

  /// Of the pixel at a row and a column of a square, or -1 if that lies outside the image.
  __device__ int pixel(const Corner& of, int row, int column) const {
    const int i = of.row + row;
    const int j = of.column + column;
    return i < 0 || i >= height || j < 0 || j >= width ? -1 : (of.sample * height + i) * width + j;
  }

  /// Transforms one channel of a square, and gives the points to `to(row, column, value)`.
  template <class Transform, class To>
  __device__ void read(const Corner& of, const float* channel, int channels, To to) const {
    constexpr int kBorder = (Transform::kIn - 4) / 2;
    transform_square<Transform>(
        [&](int i, int j) {
          const int at = pixel(of, i - kBorder, j - kBorder);
          return at < 0 ? 0.0F : channel[at * channels];
        },
        to);
  }

  /// The reverse, of the points `from(row, column)`.
  template <class From>
  __device__ void write(const Corner& of, float* channel, int channels, From from) const {
    transform_square<ToOutputs>(from, [&](int i, int j, float value) {
      const int at = pixel(of, i, j);
      if (at >= 0) channel[at * channels] = value;
    });
  }

  Divisor down, across;
  int height, width;
  int first, count;
};

}  // namespace isotrain::cuda
