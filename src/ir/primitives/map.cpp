#include "ir/primitives/map.h"

#include <cmath>
#include <numeric>

#include "base/errors.h"
#include "ir/autodiff.h"
#include "ir/primitives/reduce.h"

namespace isotrain {

namespace {

Shape broadcast_shape(const std::vector<Symbol>& operands) {
  Dims dims(kMostAxes, 1);
  for (const Symbol& operand : operands) {
    const Shape shape = operand.shape();
    for (int axis = -kMostAxes; axis < 0; ++axis) {
      int64_t& length = dims.end()[axis];
      if (length > 1 && shape.dim(axis) > 1 && shape.dim(axis) != length)
        refuse("{} and {} cannot be combined; let each axis have one length, or 1",
               to_string(Shape::of(dims).dims()), to_string(shape.dims()));
      length = std::max(length, shape.dim(axis));
    }
  }
  return Shape::of(dims);
}

Symbol generated(Builder& b, const MapStep& step, const Dims& dims) {
  return {b, b.apply(make_op<Map>(MapProgram::of(step)), {},
                     {Value{.tiles = {Shape::of(dims)}, .per_sample = false}})};
}

}  // namespace

std::string Map::describe() const {
  std::string text = label != nullptr ? label : program.describe();
  for (size_t i = 0; i < views.size(); ++i) {
    if (const auto& view = views[i]) text += fmt::format(", input {} at {}", i, view->describe());
  }
  return text;
}

int64_t Map::unread_bytes(const Signature& tiles) const {
  int64_t bytes = 0;
  for (const Shape& input : tiles.inputs) {
    const int64_t unread = input.elements() - tiles.outputs[0].sample_elements() * input.n;
    bytes += flat(std::max<int64_t>(unread, 0), input.type).bytes();
  }
  return bytes;
}

GpuPasses Map::gpu_passes(const OperandBytes& on) const {
  GpuPasses passes = on.once();
  passes.bytes -= unread_bytes(on.tiles());
  const Shape& output = on.tiles().outputs[0];
  for (const Shape& input : on.tiles().inputs) {
    if (input.rows() == 1 && output.rows() > 1 && input.c < output.elements())
      passes.bytes -= input.bytes();
  }
  return passes;
}

void Map::differentiate(Backward& backward) const {
  // A gradient's program has these inputs, until it is pruned.
  std::vector<ValueId> known{backward.output_gradient()};
  for (int i = 0; i < backward.inputs(); ++i) known.push_back(backward.input(i));
  known.push_back(backward.output(0));
  std::vector<int> arguments(program.inputs);
  std::iota(arguments.begin(), arguments.end(), 1);

  for (int input = 0; input < program.inputs; ++input) {
    if (!backward.wants(input)) continue;
    MapProgram gradient{count_of(known)};
    const int result = gradient.call(program, arguments)[0];
    std::optional<int> term = 0;
    if (!program.steps.empty()) {
      const auto& operands = program.steps.back().operands;
      const auto operand = static_cast<int>(std::ranges::find(operands, input) - operands.begin());
      term = gradient.add_gradient(result, operand, 0, count_of(known) - 1);
    }
    if (!term) continue;
    gradient.results = {*term};
    std::vector<ValueId> operands;
    for (const int kept : gradient.prune()) operands.push_back(known[kept]);
    emit_unbroadcast(backward, input, gradient, operands);
  }
}

Broadcast::Broadcast(const Map& map, int number, const Shape& input, const Shape& output)
    : is_dense(input.elements() == output.elements()),
      sample_stride(input.n > 1 ? static_cast<int>(input.sample_elements()) : 0) {
  if (const auto own = map.views.empty() ? std::nullopt : map.views[number]) {
    is_dense = false;
    view = *own;
    return;
  }
  for (int axis = -kMostAxes; axis < 0 && !is_dense; ++axis) {
    const StridedView::Axis next{static_cast<int>(output.dim(axis)),
                                 input.dim(axis) > 1 ? static_cast<int>(input.stride(axis)) : 0};
    if (next.size > 1) view.append(next);
  }
  view.count = std::max(view.count, 1);
}

Symbol elementwise(const MapStep& step, const std::vector<SymbolOrNumber>& operands) {
  std::vector<Symbol> symbols;
  for (const SymbolOrNumber& operand : operands) {
    if (operand.symbol) symbols.push_back(*operand.symbol);
  }
  MapProgram program{count_of(symbols)};
  MapStep bound = step;
  for (int i = 0, input = 0; i < count_of(operands); ++i)
    bound.operands.at(i) =
        operands[i].symbol ? input++ : program.add(MapStep::constant(operands[i].number));
  program.results = {program.add(bound)};

  Builder& b = symbols.at(0).builder();
  const bool per_sample =
      std::ranges::any_of(symbols, [](const Symbol& x) { return x.value().per_sample; });
  const bool is_wide = std::ranges::any_of(symbols, [&](const Symbol& x) {
    return x.value().per_sample == per_sample && !is_16_bit(x.type());
  });
  Shape shape = broadcast_shape(symbols);
  shape.type = is_wide ? DType::F32 : b.options().type;
  const Symbol leader = align_slices(symbols);
  const ValueId y = b.apply(make_op<Map>(program), {symbols.begin(), symbols.end()},
                            {cut_like(leader, shape, per_sample)});
  if (step.kind == MapStep::Kind::Binary &&
      static_cast<BinaryOp>(step.function) >= BinaryOp::Greater)
    b.graph().values[y].differentiable = false;
  return {b, y};
}

Symbol unary(const Unary& function, Symbol x) {
  const MapStep step = MapStep::unary(function);
  if (!std::isfinite(function.a) || !std::isfinite(function.b) ||
      (function.op == UnaryOp::Clamp && function.a > function.b))
    refuse("{} cannot be computed; give finite constants, and the lower bound first",
           step.describe());
  return elementwise(step, {x});
}

Symbol cast(Symbol x, DType type) {
  if (x.value().tiles[0].type == type) return x;
  Builder& b = x.builder();
  return {b, b.apply(make_op<Map>(MapProgram{1, {}, {0}}), {x},
                     {b.like(x, [&](Shape& tile) { tile.type = type; })})};
}

Symbol full(Builder& b, const Dims& dims, float value) {
  return generated(b, MapStep::constant(value), dims);
}

Symbol iota(Builder& b, int64_t length, int axis) {
  if (length > 1 << 24)
    refuse("an axis of {} is too long to be counted in fp32; keep it within 2^24", length);
  Dims dims(-axis, 1);
  dims[0] = length;
  return generated(b, {MapStep::Kind::Iota}, dims);
}

bool is_relu(const Node& node) {
  return node.op_as<Map>() != nullptr && node.op->describe() == "relu";
}

ValueId layer_scale(Builder& b, const std::string& name, ValueId x, double start) {
  x = b.by_channels(x);
  const ValueId gamma = b.channel_parameter(name + ".gamma", x, Initializer::constant(start));
  const MapProgram product = MapProgram::of(MapStep::binary(BinaryOp::Multiply));
  return b.apply(make_op<Map>(product, "multiply by channel"), {x, gamma}, {b.like(x)});
}

}  // namespace isotrain
