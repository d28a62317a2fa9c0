#include "ir/primitives/views.h"

#include "base/errors.h"
#include "ir/ops/channels.h"
#include "ir/primitives/map.h"

namespace isotrain {

namespace {

using Axes = std::vector<StridedView::Axis>;

void require_within(Axes axes, int offset, int64_t source, int64_t result) {
  std::ranges::sort(axes, {}, &StridedView::Axis::stride);
  double elements = 1;
  int64_t reach = 0;
  for (const StridedView::Axis& axis : axes) {
    if (axis.size < 1 || axis.stride < 0 || (axis.stride > 0 && axis.stride <= reach) || offset < 0)
      refuse(
          "a view's axes overlap or run backwards; let each stride reach beyond all smaller ones");
    elements *= axis.size;
    reach += int64_t{axis.size - 1} * axis.stride;
  }
  if (elements != static_cast<double>(result))
    refuse("a view has {} elements, and its shape {}; give them as many", elements, result);
  if (offset + reach >= source)
    refuse("a view reaches element {} of {}; keep it within its input", offset + reach + 1, source);
}

/// The elements that a slice holds side by side, of a value whose slices are equal. A sample is
/// then runs of this length that go to the slices in turn.
int64_t run_of(const Value& x) { return Seam{x.axis, x.groups}.as_rows(x.tiles[0]).c; }

/// A result of `shape` that is cut into such runs, if one of its axes allows that.
std::optional<Value> cut_into_runs(const Shape& shape, int64_t run, int slices) {
  for (int axis = -1; axis >= -kMostAxes; --axis) {
    const int64_t span = shape.dim(axis) * shape.stride(axis);
    if (run % shape.stride(axis) != 0 || span % (run * slices) != 0) continue;
    return Value{.tiles = std::vector(slices, shape.with_dim(axis, shape.dim(axis) / slices)),
                 .sharding = Sharding::Sharded,
                 .axis = axis,
                 .groups = static_cast<int>(span / (run * slices))};
  }
  return std::nullopt;
}

/// If each slice can take the view of its own elements, turns it into that, and returns the result.
/// One axis must then walk through all slices, and each other must either stay within its steps or
/// step over whole rounds of the slices.
std::optional<Value> view_by_slices(const Value& x, const Shape& shape, StridedView& view) {
  if (x.sharding != Sharding::Sharded || !x.has_equal_tiles()) return std::nullopt;
  const int slices = count_of(x.tiles);
  const int64_t run = run_of(x);
  const int64_t round = run * slices;
  StridedView own = view;
  own.offset = static_cast<int>(view.offset / round * run + view.offset % round);
  int64_t reach = view.offset % round;
  int64_t step = 0;
  int64_t result_run = 1;
  for (int i = view.count - 1; i >= 0; --i) {
    auto& [size, stride] = own.axes.at(i);
    if (step == 0 && stride > 0 && run % stride == 0 && size % (round / stride) == 0) {
      step = stride;
      result_run *= run / stride;
      size /= slices;
      continue;
    }
    if (step == 0) result_run *= size;
    if (stride % round == 0) {
      stride /= slices;
    } else {
      reach += int64_t{size - 1} * stride;
    }
  }
  std::optional<Value> y = reach < step ? cut_into_runs(shape, result_run, slices) : std::nullopt;
  if (y) view = own;
  return y;
}

StridedView::Axis whole_axis(const Shape& shape, int axis) {
  return {static_cast<int>(shape.dim(axis)), static_cast<int>(shape.stride(axis))};
}

/// Joins neighbours, so that a run of slices shows as one axis.
Symbol view_of_axes(Symbol x, const Dims& dims, const Axes& axes, int64_t offset = 0) {
  StridedView joined;
  for (const StridedView::Axis& axis : axes) {
    if (axis.size > 1) joined.append(axis);
  }
  if (joined.count == 0) joined.append({1, 1});
  return view(x, dims, {joined.axes.begin(), joined.axes.begin() + joined.count},
              static_cast<int>(offset));
}

}  // namespace

Symbol view(Symbol x, const Dims& dims, Axes axes, int offset, const char* label) {
  const int64_t source = Shape::of(x.dims()).elements();
  const Shape shape = Shape::of(dims, x.type());
  if (axes.empty()) axes.push_back({static_cast<int>(source), 1});
  std::erase_if(axes, [](const StridedView::Axis& axis) { return axis.size == 1; });
  if (axes.empty()) axes.push_back({1, 1});
  if (axes.size() > kMostAxes)
    refuse("a view has {} axes, and the limit is {}; take it in two steps", axes.size(), kMostAxes);
  require_within(axes, offset, source, shape.elements());
  StridedView strided{offset, count_of(axes)};
  std::ranges::copy(axes, strided.axes.begin());

  const std::optional<Value> sliced = view_by_slices(x.value(), shape, strided);
  Value y = sliced.value_or(Value{.tiles = {shape}});
  y.per_sample = x.value().per_sample;
  if (!sliced) x = x.gathered();
  return {x.builder(), x.builder().apply(make_op<Rearrange>(strided, false, label), {x}, {y})};
}

Symbol reshape(Symbol x, const Dims& dims) {
  return Shape::of(dims).dims() == x.dims() ? x : view(x, dims);
}

Symbol permute(Symbol x, const std::vector<int>& axes) {
  std::vector<int> order;
  for (int axis = -kMostAxes; axis < -count_of(axes); ++axis) order.push_back(axis);
  order.insert(order.end(), axes.begin(), axes.end());
  if (std::ranges::is_sorted(order)) return x;
  const Shape shape = x.shape();
  Dims dims;
  Axes steps;
  for (const int axis : order) {
    dims.push_back(shape.dim(axis));
    steps.push_back(whole_axis(shape, axis));
  }
  return view_of_axes(x, dims, steps);
}

Symbol slice(Symbol x, int axis, int64_t begin, int64_t end) {
  const Shape shape = x.shape();
  if (begin < 0 || begin >= end || end > shape.dim(axis))
    refuse("an axis of {} has no elements from {} to {}; keep the slice within it", shape.dim(axis),
           begin, end);
  if (end - begin == shape.dim(axis)) return x;
  Axes steps;
  for (int each = -kMostAxes; each < 0; ++each) steps.push_back(whole_axis(shape, each));
  steps.end()[axis].size = static_cast<int>(end - begin);
  return view_of_axes(x, shape.with_dim(axis, end - begin).dims(), steps,
                      begin * shape.stride(axis));
}

Symbol expand(Symbol x, const Dims& dims) {
  const Shape shape = x.shape();
  const Shape result = Shape::of(dims);
  if (result.dims() == shape.dims()) return x;
  Axes steps;
  for (int axis = -kMostAxes; axis < 0; ++axis) {
    if (shape.dim(axis) != 1 && shape.dim(axis) != result.dim(axis))
      refuse("{} cannot be broadcast to {}; let each axis have that length, or 1",
             to_string(shape.dims()), to_string(dims));
    steps.push_back(shape.dim(axis) > 1 ? whole_axis(shape, axis)
                                        : StridedView::Axis{static_cast<int>(result.dim(axis)), 0});
  }
  return view_of_axes(x, dims, steps);
}

Symbol for_each_sample(Symbol x) {
  if (x.value().per_sample) return x;
  Value copies = x.builder().like(x);
  copies.per_sample = true;
  return {x.builder(), x.builder().apply(make_op<RepeatWeight>(false), {x}, {copies})};
}

Symbol concatenate(std::vector<Symbol> parts, int axis) {
  if (parts.empty()) refuse("there is nothing to concatenate; give at least one part");
  const auto first =
      std::ranges::find_if(parts, [](const Symbol& part) { return part.value().per_sample; });
  const bool per_sample = first != parts.end();
  const Symbol model = per_sample ? *first : parts[0];
  int64_t length = 0;
  for (Symbol& part : parts) {
    if (part.shape().with_dim(axis, 1).dims() != model.shape().with_dim(axis, 1).dims())
      refuse("{} and {} cannot be concatenated; let only their axis {} differ",
             to_string(model.dims()), to_string(part.dims()), axis);
    length += part.dim(axis);
    part = cast(part, model.type());
    if (per_sample) part = for_each_sample(part);
  }
  const Shape shape = model.shape().with_dim(axis, length);

  // Parts that are cut along the seam into equal runs stay so, as so many groups.
  int groups = 0;
  bool are_runs = true;
  bool is_along_seam = false;
  for (const Symbol& part : parts) {
    const Value own = part.value();
    const bool is_cut = part.is_sharded() && own.axis == axis;
    is_along_seam = is_along_seam || is_cut;
    are_runs =
        are_runs && is_cut && own.has_equal_tiles() && run_of(own) == run_of(parts[0].value());
    groups += own.groups;
  }
  Builder& b = model.builder();
  Value joined;
  if (are_runs) {
    joined = b.like(parts[0],
                    [&](Shape& tile) { tile = tile.with_dim(axis, length / b.options().max_tp); });
    joined.groups = groups;
  } else {
    for (Symbol& part : parts) part = is_along_seam ? part.gathered() : part;
    joined = cut_like(align_slices(parts), shape, per_sample);
  }
  return {b, b.apply(make_op<Concatenate>(Seam{axis}), {parts.begin(), parts.end()}, {joined})};
}

Symbol pad(Symbol x, int axis, int64_t before, int64_t after, float value) {
  const auto margin = [&](int64_t length) {
    return cast(full(x.builder(), x.shape().with_dim(axis, length).dims(), value), x.type());
  };
  std::vector parts{x};
  if (before > 0) parts.insert(parts.begin(), margin(before));
  if (after > 0) parts.push_back(margin(after));
  return parts.size() == 1 ? x : concatenate(parts, axis);
}

Symbol roll(Symbol x, int axis, int64_t shift) {
  const int64_t length = x.dim(axis);
  const int64_t kept = length - (shift % length + length) % length;
  return kept == length
             ? x
             : concatenate({slice(x, axis, kept, length), slice(x, axis, 0, kept)}, axis);
}

}  // namespace isotrain
