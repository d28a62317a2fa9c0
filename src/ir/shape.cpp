#include "ir/shape.h"

#include <fmt/format.h>

#include "base/errors.h"
#include "base/text.h"

namespace isotrain {

Shape Shape::of(const Dims& dims, DType type) {
  Shape shape{.type = type};
  double elements = 1;
  for (const int64_t length : dims) elements *= static_cast<double>(std::max<int64_t>(length, 0));
  if (elements < 1 || elements > kMostElementsInSample)
    refuse("a sample would have {} elements, and may have from 1 to 2^30; use another shape",
           to_string(dims));
  const auto rank = dims.end() - std::ranges::find_if(dims, [](int64_t each) { return each > 1; });
  if (rank > kMostAxes)
    refuse("a sample of {} has {} axes, and the limit is {}; merge some", to_string(dims), rank,
           kMostAxes);
  for (int i = 0; i < rank; ++i) {
    const int64_t length = dims[dims.size() - 1 - i];
    (i == 0 ? shape.c : i == 1 ? shape.w : shape.h) *= length;
    if (i >= 2 && rank > 3) shape.folded.at(i - 2) = static_cast<int32_t>(length);
  }
  return shape;
}

int64_t Shape::dim(int axis) const {
  if (axis >= -2) return axis == -1 ? c : w;
  if (folded[0] == 0) return axis == -3 ? h : 1;
  return axis < -kMostAxes ? 1 : std::max(folded.at(-3 - axis), 1);
}

Dims Shape::dims() const {
  Dims all;
  for (int axis = -kMostAxes; axis < 0; ++axis) {
    if (!all.empty() || dim(axis) > 1 || axis == -1) all.push_back(dim(axis));
  }
  return all;
}

int64_t Shape::stride(int axis) const { return axis == -1 ? 1 : dim(axis + 1) * stride(axis + 1); }

Shape Shape::with_dim(int axis, int64_t length) const {
  Dims all = dims();
  all.insert(all.begin(), std::max(-axis - count_of(all), 0), 1);
  all.end()[axis] = length;
  Shape changed = of(all, type);
  changed.n = n;
  return changed;
}

std::string to_string(const Dims& dims) { return join_numbers(dims, "x"); }

std::string to_string(DType type) {
  return std::array{"u8", "i32", "i64", "f32", "bf16", "f16"}.at(static_cast<size_t>(type));
}

std::string to_string(const Shape& shape) {
  if (shape.rows() == 1) return fmt::format("{}[{}]", to_string(shape.type), shape.c);
  if (shape.folded[0] != 0)
    return fmt::format("{}[{},{}]", to_string(shape.type), shape.n,
                       join_numbers(shape.dims(), ","));
  return fmt::format("{}[{},{},{},{}]", to_string(shape.type), shape.n, shape.h, shape.w, shape.c);
}

}  // namespace isotrain
