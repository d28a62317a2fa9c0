#include "ir/primitives/gather.h"

#include "base/errors.h"
#include "ir/autodiff.h"
#include "ir/primitives/map.h"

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

int64_t Scatter::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  return device == DeviceKind::Cuda ? round_up(flat(tiles.outputs[0].elements()).bytes(), 256) : 0;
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

}  // namespace isotrain
