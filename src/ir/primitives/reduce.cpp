#include "ir/primitives/reduce.h"

#include "ir/autodiff.h"
#include "ir/ops/bias.h"
#include "ir/primitives/map.h"

namespace isotrain {

namespace {

Symbol reduce_axis(Reduce::Kind kind, Symbol x, int axis) {
  Builder& b = x.builder();
  const bool crosses_slices = x.is_sharded() && x.value().axis == axis;
  if (crosses_slices && kind == Reduce::Kind::Max) return reduce_axis(kind, x.gathered(), axis);
  Value y = b.like(x, [&](Shape& tile) {
    tile = tile.with_dim(axis, 1);
    if (kind == Reduce::Kind::Sum) tile.type = DType::F32;
  });
  if (crosses_slices)
    y = {.tiles = y.tiles, .sharding = Sharding::Partial, .per_sample = y.per_sample};
  const Symbol result(b, b.apply(make_op<Reduce>(kind), {x}, {y}));
  return crosses_slices ? result.gathered() : result;
}

/// The samples are the axis before all others.
constexpr int kSampleAxis = -kMostAxes - 1;

/// Each run of neighbouring axes along which `input` is repeated to give `output`, by its first.
std::vector<int> repeated_runs(const Value& input, const Value& output) {
  std::vector<int> runs;
  bool is_open = !input.per_sample && output.per_sample;
  if (is_open) runs.push_back(kSampleAxis);
  for (int axis = -kMostAxes; axis < 0; ++axis) {
    const auto is_long = [&](const Shape& tile) { return tile.dim(axis) > 1; };
    if (std::ranges::none_of(output.tiles, is_long)) continue;
    const bool repeats = std::ranges::none_of(input.tiles, is_long);
    if (repeats && !is_open) runs.push_back(axis);
    is_open = repeats;
  }
  return runs;
}

}  // namespace

Reduce::Extents::Extents(const Signature& tiles) {
  const Shape& x = tiles.inputs[0];
  const Shape& y = tiles.outputs[0];
  length = x.elements() / y.elements();
  for (int axis = -1; axis >= -kMostAxes && x.dim(axis) == y.dim(axis); --axis)
    inner *= x.dim(axis);
  outer = y.elements() / inner;
}

void Reduce::differentiate(Backward& backward) const {
  const ValueId dy = backward.output_gradient();
  if (kind == Kind::Sum) return backward.emit(make_op<Map>(MapProgram{1, {}, {0}}), {dy}, {0});

  // As in PyTorch's amax, equal maxima share the gradient.
  const ValueId x = backward.input(0);
  const std::vector<Shape> tiles = backward.value(x).tiles;
  const auto like_x = [next = tiles.begin()](Shape& tile) mutable { tile = *next++; };
  const ValueId wins =
      backward.intermediate(make_op<Map>(MapProgram::of(MapStep::binary(BinaryOp::Equal))),
                            {x, backward.output(0)}, like_x);
  const ValueId count = backward.intermediate(make_op<Reduce>(Kind::Sum), {wins},
                                              [](Shape& tile) { tile.type = DType::F32; });
  MapProgram shared{3};
  shared.results = {shared.add(
      MapStep::binary(BinaryOp::Multiply, shared.add(MapStep::binary(BinaryOp::Divide)), 2))};
  backward.emit(make_op<Map>(shared), {dy, count, wins}, {0});
}

Symbol sum(Symbol x, int axis) { return reduce_axis(Reduce::Kind::Sum, x, axis); }
Symbol mean(Symbol x, int axis) {
  return cast(sum(x, axis) / static_cast<double>(x.dim(axis)), x.type());
}
Symbol amax(Symbol x, int axis) { return reduce_axis(Reduce::Kind::Max, x, axis); }

Symbol slice_maxima(Symbol x) {
  Builder& b = x.builder();
  Value y = b.like(x, [&](Shape& tile) { tile = tile.with_dim(x.value().axis, 1); });
  y.groups = 1;
  const ValueId maxima = b.apply(make_op<Reduce>(Reduce::Kind::Max), {x}, {y});
  b.graph().values[maxima].differentiable = false;
  return {b, maxima};
}

Symbol below_maxima(Symbol x, int axis) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  x = cast(x, DType::F32);
  const bool crosses_slices = x.is_sharded() && x.value().axis == axis;
  const Symbol largest = unary({UnaryOp::Clamp, -kLargest, kLargest},
                               amax(crosses_slices ? slice_maxima(x) : x, axis));
  x.builder().graph().values[largest].differentiable = false;
  return x - largest;
}

Symbol softmax(Symbol x, int axis) {
  const Symbol weights = unary({UnaryOp::Exp}, below_maxima(x, axis));
  return weights /
         unary({UnaryOp::Clamp, 0.5F, std::numeric_limits<float>::max()}, sum(weights, axis));
}

void emit_unbroadcast(Backward& backward, int input, const MapProgram& gradient,
                      const std::vector<ValueId>& operands) {
  const Value x = backward.value(backward.input(input));
  const Value y = backward.value(backward.output(0));
  const std::vector<int> runs = repeated_runs(x, y);
  const bool is_dy = gradient.steps.empty();
  if (runs.empty()) {
    if (is_dy && x.role == Role::Activation && x.tiles == y.tiles)
      return backward.pass_gradient_to(input);
    return backward.emit(make_op<Map>(gradient), operands, {input});
  }

  ValueId terms = is_dy ? operands[0] : backward.intermediate(make_op<Map>(gradient), operands);
  const bool sums_rows =
      runs.size() == 1 && !x.per_sample && x.tiles[0].rows() == 1 && x.tiles[0].c == y.tiles[0].c;
  if (sums_rows && x.tiles[0].type == y.tiles[0].type)
    return backward.emit(make_op<SumRows>(), {terms}, {input});
  const OpPtr add_up = make_op<Reduce>(Reduce::Kind::Sum);
  for (size_t done = 1; done < runs.size();
       ++done) {  // from the last axis on, so the samples go last
    const int first = runs[runs.size() - done];
    terms = backward.intermediate(add_up, {terms}, [&](Shape& tile) {
      for (int axis = first; axis < 0; ++axis) {
        if (x.tiles[0].dim(axis) == 1) tile = tile.with_dim(axis, 1);
      }
      tile.type = DType::F32;
    });
  }
  backward.emit(add_up, {terms}, {input});
}

}  // namespace isotrain
