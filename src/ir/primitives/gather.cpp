#include "ir/primitives/gather.h"

#include "base/errors.h"
#include "ir/autodiff.h"
#include "ir/primitives/map.h"
#include "ir/primitives/reduce.h"
#include "ir/primitives/views.h"

namespace isotrain {

GatherSize::GatherSize(const Shape& table, const Shape& indices, const Shape& picked)
    : samples(picked.n),
      tables(table.h),
      rows(table.w),
      picks(indices.sample_elements() / tables),
      width(table.c),
      table_stride(table.n > 1 ? table.sample_elements() : 0),
      index_stride(indices.n > 1 ? indices.sample_elements() : 0) {}

void Gather::differentiate(Backward& backward) const {
  backward.emit(make_op<Scatter>(), {backward.output_gradient(), backward.input(1)}, {0});
}

int64_t Scatter::terms(const Signature& tiles) {
  const GatherSize size(tiles.outputs[0], tiles.inputs[1], tiles.inputs[0]);
  return size.samples / tiles.outputs[0].n * size.picks;
}

int64_t Scatter::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  const bool has_spans = device == DeviceKind::Cuda && finds_spans(tiles);
  return has_spans ? round_up(flat(2 * tiles.outputs[0].rows()).bytes(), 256) : 0;
}

GpuPasses Scatter::gpu_passes(const OperandBytes& on) const {
  return {finds_spans(on.tiles()) ? 3 : 1, on.once().bytes};
}

Symbol gather(Symbol table, Symbol indices) {
  Builder& b = table.builder();
  const Shape all = table.shape();
  if (all.w > 1 << 24) refuse("a table has {} rows, and the limit is 2^24; make it shorter", all.w);
  if (all.h > 1 && indices.shape().h * indices.shape().w != all.h)
    refuse("{} cannot pick from {}; give a row of indices for each matrix",
           to_string(indices.dims()), to_string(all.dims()));
  if (is_16_bit(indices.type()) && all.w > 256)
    refuse("indices in 16 bits cannot tell {} rows apart; keep them in fp32", all.w);
  indices = cast(indices.gathered(), DType::F32);
  if (table.value().axis != -1) table = table.gathered();
  Dims dims = indices.dims();
  dims.push_back(all.c);
  const Value y = cut_like(table, Shape::of(dims, all.type),
                           table.value().per_sample || indices.value().per_sample);
  const ValueId picked = b.apply(make_op<Gather>(), {table, indices}, {y});
  b.graph().values[picked].differentiable = table.value().differentiable;
  return {b, picked};
}

Symbol embedding(const std::string& name, Symbol indices, int64_t rows, int64_t width,
                 int64_t unit) {
  Builder& b = indices.builder();
  Cut cut{CutAxis::None, unit > 0 ? b.slice_widths(rows, unit) : std::vector<int64_t>()};
  if (!cut.widths.empty()) cut.axis = CutAxis::Rows;
  const ValueId table = b.parameter(
      {name + ".weight", {rows, width}, {.n = rows, .c = width}, cut, Initializer::normal(1)});
  for (Shape& tile : b.graph().values[table].tiles) std::swap(tile.n, tile.w);
  if (cut.widths.empty()) return gather({b, table}, indices);

  if (is_16_bit(indices.type())) refuse("its indices are in 16 bits; keep them in fp32");
  Value classes{.tiles = {}, .sharding = Sharding::Sharded, .per_sample = false};
  for (const int64_t each : cut.widths) classes.tiles.push_back(flat(each));
  const Symbol numbers(b, b.sharded_like(iota(b, rows), b.graph().add(classes)));
  Dims dims = indices.dims();
  dims.push_back(1);
  const Symbol column = reshape(indices.gathered(), dims);
  const Symbol own = column + slice_maxima(numbers * -1.0);
  dims.back() = width;
  const Value terms{.tiles = std::vector(cut.widths.size(), Shape::of(dims, b.options().type)),
                    .sharding = Sharding::Partial,
                    .per_sample = own.value().per_sample};
  const ValueId picked = b.apply(make_op<Gather>(true), {table, own}, {terms});
  b.graph().values[picked].differentiable = b.value(table).differentiable;
  return narrowed(Symbol(b, b.replicated(picked)) * one_if_below(column, rows));
}

bool takes_indices(const Graph& graph) {
  const auto picks = [&](const Node& node) {
    return node.op_as<Gather>() != nullptr && graph.values[node.inputs[1]].per_sample;
  };
  return std::ranges::any_of(
      graph.blocks, [&](const Block& block) { return std::ranges::any_of(block.forward, picks); });
}

Symbol one_if_below(Symbol indices, int64_t count) {
  const Symbol nearest = unary({UnaryOp::Clamp, 0, static_cast<float>(count - 1)}, indices);
  const Symbol is_within = binary(BinaryOp::Equal, nearest, indices);
  return binary(BinaryOp::Divide, is_within, is_within);
}

}  // namespace isotrain
