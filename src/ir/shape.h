#pragma once

#include <string>

#include "base/integers.h"
#include "base/numerics/dtype.h"

namespace isotrain {

/// A dense array, channels last. Tokens run along `w`. In a weight, `n` counts the outputs and `c`
/// the inputs.
struct Shape {
  int64_t n = 1;
  int64_t h = 1;
  int64_t w = 1;
  int64_t c = 1;
  DType type = DType::F32;

  constexpr int64_t rows() const { return n * h * w; }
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

std::string to_string(DType type);
std::string to_string(const Shape& shape);

}  // namespace isotrain
