#include "compiler/emit/node_writer.h"

#include "ir/optim/step_state.h"

namespace isotrain {

std::optional<TensorView> NodeWriter::stored_tile(const TileId& tile) const {
  const Value& of = value(tile.value);
  if (of.role == Role::Activation) return microbatch_.tile(tile.value, tile.slice, tile.grain);
  if (of.role == Role::Control) return control();
  if (of.role != Role::Parameter) return std::nullopt;
  const int slice = of.sharding == Sharding::Replicated ? 0 : tile.slice;
  const ParamStore& store = emit().state().store_of(parameter(tile.value));
  const Slot& slot = *store.find(of.parameter, slice);
  return TensorView{
      parameter(tile.value).trains() ? prefetcher_.values_of(slot) : store.values.of(slot),
      of.tiles[slice]};
}

TensorView NodeWriter::control() const { return {emit().state().control, records<StepControl>()}; }

TensorView NodeWriter::sums_of(const TileId& tile, bool keep_shape) const {
  const Value& of = value(tile.value);
  const ParamStore& store = emit().state().store_for(of.role);
  const Shape& entry = store.sums.entry;
  const Slot& slot = *store.find(of.parameter, tile.slice);
  const Operand sums = of.role == Role::Gradient ? prefetcher_.sums_of(slot) : store.sums.of(slot);
  Shape shape = of.tile(tile.slice, microbatch_.samples(tile.grain));
  if (!keep_shape) shape = flat(shape.elements() * entry.c / kPageElements);
  shape.type = entry.type;
  return {sums.accumulated(of.role != Role::BatchStatistic && entry.type == DType::I64), shape};
}

TensorView NodeWriter::faults(Range parameters, bool commute) const {
  return {emit().state().faults(parameters).accumulated(commute),
          records<Faults>(parameters.size())};
}

std::optional<TensorView> NodeWriter::totals_for(ValueId scores) const {
  // Unless they split the grains, all TP ranks have the same scores.
  if (microbatch_.at().tp_rank != 0 && microbatch_.mode(scores) != TpMode::Grains)
    return std::nullopt;
  return TensorView{emit().state().totals().accumulated(), records<StepTotals>()};
}

}  // namespace isotrain
