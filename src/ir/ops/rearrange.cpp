#include "ir/ops/rearrange.h"

#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "ir/autodiff.h"

namespace isotrain {

bool StridedView::repeats() const {
  return std::ranges::count(axes.begin(), axes.begin() + count, 0, &Axis::stride) > 0;
}

bool StridedView::keeps_order() const {
  StridedView joined;
  for (int i = 0; i < count; ++i) joined.append(axes.at(i));
  return offset == 0 && joined.count == 1 && joined.last().stride == 1;
}

int64_t StridedView::run(int64_t source_elements) const {
  int64_t length =
      std::gcd(source_elements, last().stride == 1 ? std::gcd(last().size, offset) : 1);
  for (int i = 0; i + 1 < count; ++i) length = std::gcd(length, axes.at(i).stride);
  return length;
}

std::string StridedView::describe() const {
  std::string text = std::to_string(offset);
  for (int i = 0; i < count; ++i) text += fmt::format(" {}/{}", axes.at(i).size, axes.at(i).stride);
  return text;
}

std::string Rearrange::describe() const {
  if (label != nullptr) return fmt::format("{}{}", label, is_gradient ? "_grad" : "");
  return fmt::format("rearrange{} {}", is_gradient ? "_grad" : "", view.describe());
}

std::string SumOfViews::describe() const {
  std::string text = "sum_of_views";
  for (const StridedView& view : views) text += fmt::format(" [{}]", view.describe());
  return text;
}

int64_t Rearrange::touched_bytes(const Signature& tiles) const {
  return is_gradient ? tiles.bytes() : std::min(tiles.bytes(), 2 * tiles.outputs[0].bytes());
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
