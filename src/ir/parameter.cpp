#include "ir/parameter.h"

#include <numeric>

#include "base/errors.h"
#include "base/numerics/random.h"

namespace isotrain {
namespace {

/// The logical indices along one axis that a slice holds, in stored order.
std::vector<int64_t> held_along(const Cut& cut, CutAxis axis, int64_t length, int slice) {
  std::vector<int64_t> indices;
  if (cut.axis != axis) {
    indices.resize(length);
    std::iota(indices.begin(), indices.end(), 0);
    return indices;
  }
  const int64_t first = std::reduce(cut.widths.begin(), cut.widths.begin() + slice);
  for (int group = 0; group < cut.groups; ++group) {
    for (int64_t i = 0; i < cut.widths[slice]; ++i) {
      indices.push_back(group * (length / cut.groups) + first + i);
    }
  }
  return indices;
}

/// Calls `visit(stored index, logical index)` for each element of a slice.
template <class Visit>
void for_each_element(const Parameter& parameter, int slice, Visit visit) {
  const Shape& shape = parameter.shape;
  const int64_t taps = shape.h * shape.w;
  const auto columns = held_along(parameter.cut, CutAxis::Columns, shape.c, slice);
  int64_t stored = 0;
  for (const int64_t row : held_along(parameter.cut, CutAxis::Rows, shape.n, slice)) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (const int64_t column : columns)
        visit(stored++, parameter.transposed ? column * shape.n + row
                                             : (row * shape.c + column) * taps + tap);
    }
  }
}

}  // namespace

Shape Parameter::tile(int slice) const {
  Shape part = shape;
  if (cut.axis == CutAxis::Rows) part.n = cut.groups * cut.widths[slice];
  if (cut.axis == CutAxis::Columns) part.c = cut.groups * cut.widths[slice];
  return part;
}

void Parameter::extract(int slice, std::span<const float> logical, std::span<float> stored) const {
  for_each_element(*this, slice, [&](int64_t to, int64_t from) { stored[to] = logical[from]; });
}

void Parameter::insert(int slice, std::span<const float> stored, std::span<float> logical) const {
  for_each_element(*this, slice, [&](int64_t from, int64_t to) { logical[to] = stored[from]; });
}

std::vector<float> initial_value(const Parameter& parameter, int index, int64_t seed) {
  if (parameter.initializer.kind == Initializer::Kind::None) {
    refuse(
        "{} is a table that the model computes with, and cannot start random; keep the model's "
        "model.safetensors in its folder, or export it again",
        parameter.name);
  }
  const auto scale = static_cast<float>(parameter.initializer.scale);
  std::vector<float> values(parameter.shape.elements(), scale);
  const RandomField field{seed, Purpose::InitialWeights, 0, static_cast<uint32_t>(index)};
  if (parameter.initializer.kind == Initializer::Kind::Uniform) field.fill_uniform(values, scale);
  if (parameter.initializer.kind == Initializer::Kind::Normal) field.fill_normal(values, scale);
  return values;
}

}  // namespace isotrain
