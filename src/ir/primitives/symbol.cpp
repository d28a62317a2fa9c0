#include "ir/primitives/symbol.h"

#include "ir/primitives/map.h"

namespace isotrain {

namespace {

/// The primitives read a copy, which unlike a parameter can be cut, gathered and read many times.
Symbol load_parameter(Builder& b, Parameter parameter) {
  Shape shape = Shape::of(parameter.dims);
  const int64_t rows = parameter.dims.size() > 1 ? parameter.dims[0] : 1;
  parameter.shape = {.n = rows, .c = shape.elements() / rows};
  const ValueId id = b.parameter(std::move(parameter));
  Shape& tile = b.graph().values[id].tiles[0];
  shape.type = tile.type;
  tile = shape;
  return {b, b.apply(make_op<Map>(MapProgram{1, {}, {0}}), {id}, {b.like(id)})};
}

}  // namespace

Symbol align_slices(std::vector<Symbol>& operands, int last_axis) {
  const auto found = std::ranges::find_if(operands, &Symbol::is_sharded);
  if (found == operands.end()) return operands[0];
  const Symbol leader = *found;
  const Value cut = leader.value();
  const auto agrees = [&](const Symbol& each) {
    if (!each.is_sharded()) return true;
    const Value own = each.value();
    const auto length = [&](const Shape& tile) { return tile.dim(cut.axis); };
    return own.axis == cut.axis && own.groups == cut.groups &&
           std::ranges::equal(own.tiles, cut.tiles, {}, length, length);
  };
  if (cut.axis > last_axis || !std::ranges::all_of(operands, agrees)) {
    for (Symbol& each : operands) each = each.gathered();
    return operands[0];
  }
  for (Symbol& each : operands) {
    if (!each.is_sharded() && each.dim(cut.axis) > 1)
      each = {each.builder(), each.builder().sharded_like(each, leader)};
  }
  return leader;
}

Value cut_like(Symbol leader, const Shape& shape, bool per_sample) {
  Value result = leader.builder().like(leader);
  result.per_sample = per_sample;
  for (Shape& tile : result.tiles)
    tile = leader.is_sharded() ? shape.with_dim(result.axis, tile.dim(result.axis)) : shape;
  return result;
}

Symbol weight(Builder& b, const std::string& name, const Dims& dims,
              const Initializer& initializer) {
  return load_parameter(b, {name, dims, {}, {}, initializer});
}

Symbol constant(Builder& b, const std::string& name, const Dims& dims) {
  Parameter table{name, dims, {}, {}, {Initializer::Kind::None}, true};
  table.group.frozen = true;
  return load_parameter(b, std::move(table));
}

}  // namespace isotrain
