#pragma once

#include <span>
#include <vector>

#include "base/integers.h"
#include "base/numerics/dtype.h"

namespace isotrain::stand_in {

/// In fp32, row by row.
struct Dense {
  Dense(int64_t height = 0, int64_t width = 0)
      : rows(height), columns(width), values(height * width) {}

  std::span<float> row(int64_t i) { return std::span(values).subspan(i * columns, columns); }
  std::span<const float> row(int64_t i) const {
    return std::span(values).subspan(i * columns, columns);
  }
  Dense transposed() const;

  int64_t rows, columns;
  std::vector<float> values;
};

/// A matrix as it lies in memory. Strides are in elements.
struct Strided {
  DType type;
  std::byte* start;
  int64_t rows, columns, row_stride, column_stride;
  bool tf32 = false;  ///< whether it is rounded to that as it is read

  void read_row(int64_t i, std::span<float> values) const;
  void write_row(int64_t i, std::span<const float> values) const;
  Dense read() const;
  void write(const Dense& values) const;
  Strided transposed() const {
    return {type, start, columns, rows, column_stride, row_stride, tf32};
  }
};

/// sums += factor x terms.
void add_scaled(std::span<float> sums, float factor, std::span<const float> terms);

/// Each sum is cut into `parts`, which are then added up.
Dense product(const Dense& a, const Dense& b, int64_t parts = 1);

}  // namespace isotrain::stand_in
