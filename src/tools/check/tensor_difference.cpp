#include "tools/check/tensor_difference.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include "base/numerics/rounding.h"
#include "io/safetensors.h"

namespace isotrain {

namespace {

bool is_real(std::string_view dtype) {
  return dtype == "F64" || dtype == "F32" || dtype == "F16" || dtype == "BF16";
}

uint64_t bits_of(const TensorDifference::Piece& piece, size_t index, size_t size) {
  uint64_t bits = 0;
  std::memcpy(&bits, &piece.bytes[index * size], size);
  return bits;
}

/// What is no real number of 16 bits or more is read as an integer.
std::vector<double> values_of(const TensorDifference::Piece& piece) {
  const size_t size = element_bytes(piece.dtype);
  std::vector<double> values(piece.bytes.size() / size);
  if (piece.dtype == "F64") {
    std::memcpy(values.data(), piece.bytes.data(), piece.bytes.size());
  } else if (is_real(piece.dtype)) {
    std::vector<float> narrow(values.size());
    const DType of_16_bits = piece.dtype == "F16" ? DType::F16 : DType::BF16;
    widen(size == 4 ? DType::F32 : of_16_bits, piece.bytes.data(), narrow);
    std::ranges::copy(narrow, values.begin());
  } else {
    const size_t unused = piece.dtype.starts_with('I') ? 64 - 8 * size : 0;
    for (size_t i = 0; i < values.size(); ++i)
      values[i] =
          static_cast<double>(static_cast<int64_t>(bits_of(piece, i, size) << unused) >> unused);
  }
  return values;
}

std::string shown(double value, std::string_view dtype) {
  if (!is_real(dtype) || dtype == "F64") return fmt::format("{}", value);
  return fmt::format("{}", static_cast<float>(value));
}

}  // namespace

void TensorDifference::add(const Piece& reference, const Piece& other) {
  if (reference.bytes.empty()) return;
  const std::vector<double> a = values_of(reference);
  const std::vector<double> b = values_of(other);
  const size_t size = element_bytes(reference.dtype);
  const bool are_alike = reference.dtype == other.dtype;
  const bool are_real = is_real(reference.dtype) && is_real(other.dtype);
  for (size_t i = 0; i < a.size(); ++i, ++elements_) {
    const bool are_finite = std::isfinite(a[i]) && std::isfinite(b[i]);
    if (are_finite) {
      reference_squares_ += a[i] * a[i];
      other_squares_ += b[i] * b[i];
    }
    const bool are_equal = a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]));
    // Only for these do equal values not mean equal bits.
    const bool is_in_doubt = are_alike && (!are_real || a[i] == 0 || !are_finite);
    if (are_equal && (!is_in_doubt || bits_of(reference, i, size) == bits_of(other, i, size)))
      continue;
    if (!are_real || !are_equal)
      error_squares_ += are_real && are_finite ? (a[i] - b[i]) * (a[i] - b[i]) : HUGE_VAL;
    if (differing_++ == 0)
      example_ = fmt::format("element {} is {} against {}", elements_, shown(a[i], reference.dtype),
                             shown(b[i], other.dtype));
  }
}

double TensorDifference::distance() const {
  return error_squares_ == 0
             ? 0
             : std::sqrt(error_squares_ / std::max(reference_squares_, other_squares_));
}

}  // namespace isotrain
