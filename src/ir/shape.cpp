#include "ir/shape.h"

#include <fmt/format.h>

#include <array>

namespace isotrain {

std::string to_string(DType type) {
  return std::array{"u8", "i32", "i64", "f32", "bf16", "f16"}.at(static_cast<size_t>(type));
}

std::string to_string(const Shape& shape) {
  if (shape.rows() == 1) return fmt::format("{}[{}]", to_string(shape.type), shape.c);
  return fmt::format("{}[{},{},{},{}]", to_string(shape.type), shape.n, shape.h, shape.w, shape.c);
}

}  // namespace isotrain
