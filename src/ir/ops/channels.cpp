#include "ir/ops/channels.h"

#include "base/errors.h"
#include "ir/autodiff.h"

namespace isotrain {

Shape Seam::as_rows(const Shape& tile) const {
  const int64_t run = tile.dim(axis) / groups * tile.stride(axis);
  return {.n = tile.elements() / run, .c = run, .type = tile.type};
}

std::string Seam::describe() const {
  return axis == -1 && groups == 1 ? "" : fmt::format(" a{} g{}", axis, groups);
}

void Concatenate::differentiate(Backward& backward) const {
  int64_t first = 0;
  for (int part = 0; part < backward.inputs(); ++part) {
    backward.emit(make_op<TakeChannels>(first, seam), {backward.output_gradient()}, {part});
    first += seam.as_rows(backward.value(backward.input(part)).tiles[0]).c;
  }
}

}  // namespace isotrain
