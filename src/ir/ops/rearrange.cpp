#include "ir/ops/rearrange.h"

#include <algorithm>

#include "base/errors.h"
#include "ir/autodiff.h"

namespace isotrain {

namespace {

/// It stops growing just beyond the limit.
int64_t times(int64_t product, int64_t factor) {
  constexpr int64_t kBeyond = kMostElementsInSample + 1;
  return std::min(product * std::clamp<int64_t>(factor, 0, kBeyond), kBeyond);
}

void require_within(std::vector<StridedView::Axis> axes, int offset, int64_t source,
                    int64_t result) {
  std::ranges::sort(axes, {}, &StridedView::Axis::stride);
  int64_t elements = 1;
  int64_t reach = 0;
  for (const StridedView::Axis& axis : axes) {
    if (axis.size < 1 || axis.stride < 0 || (axis.stride > 0 && axis.stride <= reach) || offset < 0)
      refuse(
          "a view's axes overlap or run backwards; let each stride reach beyond all smaller ones");
    elements = times(elements, axis.size);
    reach += int64_t{axis.size - 1} * axis.stride;
  }
  if (elements != result)
    refuse("a view has {} elements, and its shape {}; give them as many", elements, result);
  if (offset + reach >= source)
    refuse("a view reaches element {} of {}; keep it within its input", offset + reach + 1, source);
}

}  // namespace

std::string Rearrange::describe() const {
  std::string text = fmt::format("rearrange{} {}", is_gradient ? "_grad" : "", view.offset);
  for (int i = 0; i < view.count; ++i)
    text += fmt::format(" {}/{}", view.axes.at(i).size, view.axes.at(i).stride);
  return text;
}

void Rearrange::differentiate(Backward& backward) const {
  backward.emit(make_op<Rearrange>(view, true), {backward.output_gradient()}, {0});
}

void RepeatWeight::differentiate(Backward& backward) const {
  backward.emit(make_op<RepeatWeight>(true), {backward.output_gradient()}, {0});
}

ValueId rearrange(Builder& b, ValueId x, Shape result, std::vector<StridedView::Axis> axes,
                  int offset) {
  x = b.replicated(x);
  const Shape source = b.value(x).tiles[0];
  const int64_t elements = times(times(times(1, result.h), result.w), result.c);
  if (elements < 1 || std::max(elements, source.elements()) > kMostElementsInSample)
    refuse("a view takes from 1 to 2^30 elements of a sample; use another shape");
  if (axes.empty()) axes.push_back({static_cast<int>(source.elements()), 1});
  std::erase_if(axes, [](const StridedView::Axis& axis) { return axis.size == 1; });
  if (axes.empty()) axes.push_back({1, 1});
  if (axes.size() > StridedView::kMostAxes)
    refuse("a view has {} axes, and the limit is {}; take it in two steps", axes.size(),
           StridedView::kMostAxes);
  require_within(axes, offset, source.elements(), elements);
  StridedView view{offset, count_of(axes)};
  std::ranges::copy(axes, view.axes.begin());
  result.type = source.type;
  return b.apply(make_op<Rearrange>(view, false), {x}, {Value{.tiles = {result}}});
}

ValueId flatten(Builder& b, ValueId x) {
  const auto pixels = static_cast<int>(b.value(x).tiles[0].rows());
  const auto channels = static_cast<int>(b.value(x).channels());
  if (pixels == 1) return x;
  return rearrange(b, x, flat(int64_t{pixels} * channels), {{channels, 1}, {pixels, channels}});
}

ValueId repeat_weight(Builder& b, const std::string& name, const std::vector<int64_t>& dims) {
  int64_t elements = 1;
  for (const int64_t length : dims) elements = times(elements, length);
  if (dims.empty() || elements < 1 || elements > kMostElementsInSample)
    refuse("{} must have from 1 to 2^30 elements; give it another shape", name);
  const int64_t rows = elements / dims.back();
  const ValueId weight =
      b.parameter({name, dims, {.n = rows, .c = dims.back()}, {}, Initializer::normal(0.02)});
  return b.apply(make_op<RepeatWeight>(false), {weight},
                 {Value{.tiles = {{.w = rows, .c = dims.back(), .type = b.options().type}}}});
}

}  // namespace isotrain
