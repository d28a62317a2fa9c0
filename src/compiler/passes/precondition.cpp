#include "compiler/emit/shard_prefetcher.h"
#include "compiler/passes/passes.h"
#include "ir/optim/thor.h"
#include "ir/step_control.h"

namespace isotrain {

void emit_traces(Emitter& emit) {
  const ParamStore& store = emit.state().factors;
  reduce_over_tp_ranks(emit, store);
  for (const Bucket& bucket : store.buckets) reduce_bucket(emit, store, bucket);
  for (const Bucket& bucket : store.buckets) {
    emit.kernel(make_op<MeasureTraces>(),
                {store.own(store.sums, bucket), store.own(store.tags, bucket)},
                {emit.state().layer_sums.accumulated()});
  }
}

void emit_inversion(Emitter& emit, const UpdateRule& rule) {
  const RankState& state = emit.state();
  const ParamStore& store = state.factors;
  const TensorView control{state.control, records<StepControl>()};
  const TensorView clock{state.clock, records<OptimizerClock>()};
  emit.kernel(make_op<SelectRefreshes>(rule.may_stop_refreshing),
              {state.layer_sums, control, clock}, {state.curvature.accumulated()});
  for (int index = 0; index < count_of(store.buckets); ++index) {
    const Bucket& bucket = store.buckets[index];
    const TensorView inverses = store.own(store.values, bucket);
    emit.kernel(make_op<Invert>(),
                {store.own(store.sums, bucket), store.own(store.tags, bucket), state.curvature,
                 control, clock},
                {inverses.accumulated()})
        .applies = index;
    emit.collective(Action::AllGather, emit.plan().mesh().shard_axis(), inverses.operand,
                    store.all(store.values, bucket));
  }
  emit.release_temporaries();
}

PageArray emit_directions(Emitter& emit, int unit) {
  const RankState& state = emit.state();
  const ParamStore& store = state.weights;
  const PageArray directions = window_of(emit, store, unit, flat(kPageElements), "directions");
  for (int index = 0; index < count_of(store.buckets); ++index) {
    const Bucket& bucket = store.buckets[index];
    if (bucket.unit != unit) continue;
    TensorView sums = store.own(store.sums, bucket);
    if (store.sums.on_host)
      sums = emit.copy_into(sums, emit.scratch("uploaded_sums", sums.operand.bytes));
    const TensorView own = store.own(directions, bucket);
    emit.kernel(make_op<SumsToFloat>(), {sums}, {own}).applies = index;
    if (store.shards > 1)
      emit.collective(Action::AllGather, emit.plan().mesh().shard_axis(), own.operand,
                      store.all(directions, bucket));
  }
  for (const Slot& slot : store.slots) {
    const Slot* inverses = state.factors.find(slot.parameter, slot.slice);
    if (slot.unit != unit || inverses == nullptr) continue;
    const Parameter& parameter = emit.plan().network->parameters[slot.parameter];
    const Shape shape = parameter.tile(slot.slice);
    emit.kernel(make_op<Precondition>(parameter.positions),
                {{state.factors.values.of(*inverses), FactorLayout(shape).shape()}},
                {{directions.of(slot).accumulated(), shape}});
    emit.release_temporaries();
  }
  return directions;
}

}  // namespace isotrain
