#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/integers.h"
#include "base/numerics/dtype.h"

namespace isotrain {

/// The most axes that a sample may have.
inline constexpr int kMostAxes = 8;
/// The most elements that one sample of a value may have.
inline constexpr int64_t kMostElementsInSample = int64_t{1} << 30;

/// The lengths of a sample's axes. As in NumPy's broadcasting, leading axes of length 1 mean
/// nothing, and so an axis is always counted from the end: -1 is the last.
using Dims = std::vector<int64_t>;

/// A dense array of `n` samples. An image is `h` x `w` x `c`, and tokens run along `w`. In a
/// weight, `n` counts the outputs and `c` the inputs.
struct Shape {
  int64_t n = 1;
  int64_t h = 1;
  int64_t w = 1;
  int64_t c = 1;
  DType type = DType::F32;
  /// If a sample has more than three axes, `h` is the product of these: its axes -3, -4 and so on,
  /// and then zeros. A kernel that works on rows need not know.
  std::array<int32_t, kMostAxes - 2> folded = {};

  /// One sample. Refuses too many axes or elements.
  static Shape of(const Dims& dims, DType type = DType::F32);
  /// A sample's axes, without leading ones of length 1, but at least one.
  Dims dims() const;
  int64_t dim(int axis) const;
  /// The elements from one index of an axis to the next.
  int64_t stride(int axis) const;
  Shape with_dim(int axis, int64_t length) const;

  constexpr int64_t rows() const { return n * h * w; }
  constexpr int64_t sample_elements() const { return h * w * c; }
  constexpr int64_t elements() const { return rows() * c; }
  constexpr int64_t bytes() const { return elements() * bytes_of(type); }
  bool operator==(const Shape&) const = default;
};

constexpr Shape flat(int64_t elements, DType type = DType::F32) {
  return {.c = elements, .type = type};
}

/// The shape under which a kernel is handed `count` structs.
template <class Record>
constexpr Shape records(int64_t count = 1) {
  static_assert(sizeof(Record) % sizeof(int64_t) == 0);
  return {.n = count, .c = sizeof(Record) / sizeof(int64_t), .type = DType::I64};
}

/// "3x4x5".
std::string to_string(const Dims& dims);
std::string to_string(DType type);
std::string to_string(const Shape& shape);

}  // namespace isotrain
