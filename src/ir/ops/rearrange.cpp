#include "ir/ops/rearrange.h"

#include <algorithm>

#include "base/errors.h"
#include "ir/autodiff.h"

namespace isotrain {

std::string Rearrange::describe() const {
  if (label != nullptr) return fmt::format("{}{}", label, is_gradient ? "_grad" : "");
  std::string text = fmt::format("rearrange{} {}", is_gradient ? "_grad" : "", view.offset);
  for (int i = 0; i < view.count; ++i)
    text += fmt::format(" {}/{}", view.axes.at(i).size, view.axes.at(i).stride);
  return text;
}

void Rearrange::differentiate(Backward& backward) const {
  backward.emit(make_op<Rearrange>(view, true, label), {backward.output_gradient()}, {0});
}

void RepeatWeight::differentiate(Backward& backward) const {
  backward.emit(make_op<RepeatWeight>(true), {backward.output_gradient()}, {0});
}

GpuPasses Rearrange::gpu_passes(const OperandBytes& on) const {
  // A view may leave out most of its source.
  return {1, on.out(0) + (is_gradient ? on.in(0) : std::min(on.in(0), on.out(0)))};
}

}  // namespace isotrain
