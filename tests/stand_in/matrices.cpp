#include "tests/stand_in/matrices.h"

#include <bit>

#include "base/numerics/rounding.h"
#include "tests/stand_in/rules.h"

namespace isotrain::stand_in {

namespace {

/// sums += factors[k] x row k, for each k from `first` up to `end` in turn.
void add_rows(std::span<float> sums, std::span<const float> factors, const Dense& rows,
              int64_t first, int64_t end) {
  // Four terms at a time load and store the sums less often.
  for (; first + 4 <= end; first += 4) {
    const float* const terms = rows.row(first).data();
    for (int64_t j = 0; j < rows.columns; ++j) {
      float sum = sums[j];
      for (int64_t n = 0; n < 4; ++n) sum += factors[first + n] * terms[n * rows.columns + j];
      sums[j] = sum;
    }
  }
  for (; first < end; ++first) add_scaled(sums, factors[first], rows.row(first));
}

}  // namespace

Dense Dense::transposed() const {
  Dense result(columns, rows);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) result.values[j * rows + i] = values[i * columns + j];
  }
  return result;
}

void Strided::read_row(int64_t i, std::span<float> values) const {
  const std::byte* const first = start + i * row_stride * bytes_of(type);
  if (type == DType::BF16) {  // the upper half of an fp32, and far quicker so
    const auto* const halves = reinterpret_cast<const std::uint16_t*>(first);
    for (int64_t j = 0; j < columns; ++j)
      values[j] = std::bit_cast<float>(uint32_t{halves[j * column_stride]} << 16U);
    return;
  }
  const int64_t run = column_stride == 1 ? columns : 1;
  for (int64_t j = 0; j < columns; j += run)
    widen(type, first + j * column_stride * bytes_of(type), values.subspan(j, run));
  if (tf32) round_to_tf32(values, values.data());
}

void Strided::write_row(int64_t i, std::span<const float> values) const {
  const int64_t run = column_stride == 1 ? columns : 1;
  for (int64_t j = 0; j < columns; j += run)
    narrow(type, values.subspan(j, run),
           start + (i * row_stride + j * column_stride) * bytes_of(type));
}

Dense Strided::read() const {
  if (row_stride == 1 && column_stride != 1) return transposed().read().transposed();
  Dense result(rows, columns);
  for (int64_t i = 0; i < rows; ++i) read_row(i, result.row(i));
  return result;
}

void Strided::write(const Dense& values) const {
  for (int64_t i = 0; i < rows; ++i) write_row(i, values.row(i));
}

void add_scaled(std::span<float> sums, float factor, std::span<const float> terms) {
  for (size_t i = 0; i < sums.size(); ++i) sums[i] += factor * terms[i];
}

Dense product(const Dense& a, const Dense& b, int64_t parts) {
  require(a.columns == b.rows, "the factors of a product fit each other");
  Dense result(a.rows, b.columns);
  std::vector<float> sums;
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t part = 0; part < parts; ++part) {
      sums.assign(b.columns, 0);
      add_rows(sums, a.row(i), b, a.columns * part / parts, a.columns * (part + 1) / parts);
      add_scaled(result.row(i), 1, sums);
    }
  }
  return result;
}

}  // namespace isotrain::stand_in
