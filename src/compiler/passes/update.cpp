#include "compiler/emit/shard_prefetcher.h"
#include "compiler/passes/passes.h"
#include "ir/ops/convert.h"
#include "ir/optim/step_ops.h"
#include "ir/step_control.h"

namespace isotrain {

namespace {

void sum_over_world(Emitter& emit, const Operand& record) {
  emit.collective(Action::AllReduce, Axis::World, record, record, DType::I64);
}

/// Has `fill` accumulate into a record on the device, or into a fresh one on the host that is then
/// added to it.
template <class Fill>
void accumulate_into(Emitter& emit, const TensorView& record, bool on_host, Fill fill) {
  if (!on_host) return fill(record.accumulated());
  const TensorView share{emit.state().host_record.part(0, record.operand.bytes), record.shape};
  emit.clear(share.operand);
  fill(share.accumulated());
  const TensorView uploaded =
      emit.copy_into(share, emit.scratch("host_share", share.operand.bytes));
  emit.kernel(make_op<Accumulate>(), {uploaded}, {record.accumulated()});
}

/// The reductions that the backward pass has left: of statistics, of gradients whose TP ranks had
/// different grains, and of weights that several stages use.
void finish_sums(Emitter& emit) {
  const RankState& state = emit.state();
  reduce_over_tp_ranks(emit, state.statistics);
  for (const Bucket& bucket : state.statistics.buckets)
    reduce_bucket(emit, state.statistics, bucket);
  for (int index = 0; index < count_of(state.weights.buckets); ++index) {
    const Bucket& bucket = state.weights.buckets[index];
    if (emit.plan().reduces_last() && state.weights.sums.whole)
      reduce_bucket(emit, state.weights, bucket);
    if (state.weights.units[bucket.unit].by_grains)
      sum_along(emit, Axis::Tensor, {index, bucket.shard_pages});
  }
  for (const SharedBucket& shared : state.shared_buckets) sum_along(emit, Axis::Pipeline, shared);
}

/// Adds something of each of the rank's own pages to a record, where the pages are.
/// `inputs_of` takes the number of a bucket.
template <class InputsOf>
void measure(Emitter& emit, const OpPtr& op, bool on_host, InputsOf inputs_of,
             const TensorView& record) {
  const ParamStore& store = emit.state().weights;
  accumulate_into(emit, record, on_host, [&](const TensorView& sums) {
    // Each thread after the first has a record of its own.
    const int threads = on_host ? 1 : std::min(emit.plan().threads(), count_of(store.buckets));
    std::vector records{sums};
    for (int thread = 1; thread < threads; ++thread) {
      records.push_back(
          {emit.scratch("thread_share", sums.operand.bytes).accumulated(), sums.shape});
      emit.clear({records.back().operand.buffer, 0, sums.operand.bytes});
    }
    for (int index = 0; index < count_of(store.buckets); ++index) {
      emit.take_tile(index % threads);
      emit.kernel(op, inputs_of(index), {records[index % threads]});
    }
    for (int thread = 1; thread < threads; ++thread)
      emit.kernel(make_op<Accumulate>(), {records[thread]}, {sums});
  });
}

void measure(Emitter& emit, const OpPtr& op, const PageArray& array, const TensorView& record) {
  const ParamStore& store = emit.state().weights;
  const auto inputs_of = [&](int index) {
    const Bucket& bucket = store.buckets[index];
    return std::vector{store.own(array, bucket),
                       store.own(array.on_host ? store.host_tags : store.tags, bucket)};
  };
  measure(emit, op, array.on_host, inputs_of, record);
}

/// Brings the rank's shard of a bucket's values up to date with its masters.
void refresh_values(Emitter& emit, int index) {
  const ParamStore& store = emit.state().weights;
  const Bucket& bucket = store.buckets[index];
  const TensorView values = store.own(store.values, bucket);
  TensorView masters = store.own(store.masters, bucket);
  if (store.masters.on_host != store.values.on_host) {
    if (values.shape.type != DType::F32) {
      const TensorView rounded{emit.state().staged_values[index % 2].part(0, values.operand.bytes),
                               values.shape};
      emit.kernel(make_op<Convert>(), {masters}, {rounded});
      masters = rounded;
    }
    emit.copy(masters.operand, values.operand);
  } else if (store.has_own_masters()) {
    emit.kernel(make_op<Convert>(), {masters}, {values});
  }
}

void gather_values(Emitter& emit, const Bucket& bucket) {
  const ParamStore& store = emit.state().weights;
  if (!store.values.whole || store.shards == 1) return;
  emit.collective(Action::AllGather, emit.plan().mesh().shard_axis(),
                  store.own(store.values, bucket).operand, store.all(store.values, bucket));
}

/// The digest then covers the average too.
void move_average(Emitter& emit, const UpdateRule& rule, const ParamStore& store,
                  const Bucket& bucket, const TensorView& clock, const TensorView& digest) {
  if (!store.average.exists()) return;
  const TensorView average = store.own(store.average, bucket);
  emit.kernel(make_op<MoveAverage>(rule.average_decay), {store.own(store.masters, bucket), clock},
              {average.accumulated()});
  emit.kernel(make_op<Digest>(),
              {average, store.own(store.average.on_host ? store.host_tags : store.tags, bucket)},
              {digest});
}

/// Makes the averages the model's weights and statistics, or undoes that.
void swap_averages(Emitter& emit) {
  const RankState& state = emit.state();
  for (const ParamStore* store : {&state.weights, &state.statistics}) {
    for (int index = 0; store->average.exists() && index < count_of(store->buckets); ++index) {
      const Bucket& bucket = store->buckets[index];
      emit.kernel(make_op<Swap>(), {},
                  {store->own(store->masters, bucket).accumulated(),
                   store->own(store->average, bucket).accumulated()});
      if (store != &state.weights) continue;
      refresh_values(emit, index);
      gather_values(emit, bucket);
    }
  }
}

/// Emits the optimizer's phases, which run where the masters are.
class OptimizerPhases {
 public:
  OptimizerPhases(Emitter& emit, const UpdateRule& rule)
      : emit_(emit),
        rule_(rule),
        state_(emit.state()),
        store_(state_.weights),
        on_host_(store_.masters.on_host),
        clock_{state_.clock, records<OptimizerClock>()} {
    if (on_host_) clock_ = emit.copy_into(clock_, state_.host_clock);
  }

  void measure_layers() {
    if (rule_.norms == NormPhase::None) return;
    measure(emit_, make_op<MeasureLayers>(0), store_.masters, state_.layer_sums);
    if (rule_.norms == NormPhase::OfGradient) {
      measure(emit_, make_op<MeasureLayers>(1), store_.sums, state_.layer_sums);
    } else {
      const auto inputs_of = [&](int index) {
        std::vector<TensorView> inputs = step_operands(store_.sums, index);
        for (const TensorView& tensor : weights_and_state(index)) inputs.push_back(tensor);
        return inputs;
      };
      measure(emit_, make_op<MeasureUpdate>(rule_), on_host_, inputs_of, state_.layer_sums);
    }
    sum_over_world(emit_, state_.layer_sums.operand);
    layer_sums_ =
        on_host_ ? emit_.copy_into(state_.layer_sums, state_.host_layer_sums) : state_.layer_sums;
  }

  void update_weights() {
    PageArray gradient = store_.sums;
    accumulate_into(
        emit_, {state_.digest, records<uint64_t>()}, on_host_, [&](const TensorView& digest) {
          for (int index = 0; index < count_of(store_.buckets); ++index) {
            const int unit = store_.buckets[index].unit;
            const bool begins_unit = index == 0 || unit != store_.buckets[index - 1].unit;
            if (begins_unit && rule_.preconditions()) gradient = emit_directions(emit_, unit);
            if (begins_unit && rule_.orthogonalizes) gradient = orthogonal_directions(unit);
            update_bucket(index, gradient, digest);
          }
        });
  }

 private:
  TensorView tags(int index) const {
    return store_.own(on_host_ ? store_.host_tags : store_.tags, store_.buckets[index]);
  }

  std::vector<TensorView> step_operands(const PageArray& gradient, int index) {
    TensorView sums = store_.own(gradient, store_.buckets[index]);
    if (on_host_ != gradient.on_host) sums = emit_.copy_into(sums, state_.staged_sums[index % 2]);
    return {sums,
            {on_host_ ? state_.host_control : state_.control, records<StepControl>()},
            clock_,
            tags(index)};
  }

  std::vector<TensorView> weights_and_state(int index) const {
    std::vector tensors{store_.own(store_.masters, store_.buckets[index])};
    for (const OptimizerState& each : store_.optimizer_state)
      tensors.push_back(store_.own(each.array, store_.buckets[index]));
    return tensors;
  }

  /// Each replica moves its own shard of the state, and then all have the unit's directions.
  PageArray orthogonal_directions(int unit) {
    const PageArray directions = window_of(emit_, store_, unit, flat(kPageElements), "directions");
    for (int index = 0; index < count_of(store_.buckets); ++index) {
      const Bucket& bucket = store_.buckets[index];
      if (bucket.unit != unit) continue;
      const TensorView own = store_.own(directions, bucket);
      std::vector<TensorView> outputs = weights_and_state(index);
      outputs[0].operand =
          on_host_ ? state_.staged_directions[index % 2].part(0, own.operand.bytes) : own.operand;
      const Operand written = outputs[0].operand;
      emit_.clear(written);  // a step that is skipped writes none
      for (TensorView& tensor : outputs) tensor = tensor.accumulated();
      emit_.kernel(make_op<Update>(rule_), step_operands(store_.sums, index), outputs).applies =
          index;
      if (on_host_) emit_.copy(written, own.operand);
      if (store_.shards > 1)
        emit_.collective(Action::AllGather, emit_.plan().mesh().shard_axis(), own.operand,
                         store_.all(directions, bucket));
    }
    emit_orthogonalization(emit_, rule_, unit, directions);
    return directions;
  }

  void update_bucket(int index, const PageArray& gradient, const TensorView& digest) {
    emit_.take_tile(index);
    std::vector<TensorView> inputs = step_operands(gradient, index);
    if (layer_sums_) inputs.push_back(*layer_sums_);
    if (state_.has_rate_factors()) inputs.push_back(state_.rate_factors);
    std::vector<TensorView> updated = weights_and_state(index);
    UpdateRule rule = rule_;
    if (rule.orthogonalizes) rule.state_tensors = 0;
    updated.resize(1 + rule.state_tensors);
    const TensorView masters = updated[0];
    for (TensorView& tensor : updated) tensor = tensor.accumulated();
    // A CPU finds the bucket in its cache again.
    const bool in_one_pass = emit_.plan().device == DeviceKind::Cuda && !on_host_;
    if (in_one_pass) {
      updated.push_back(digest);
      if (store_.has_own_masters())
        updated.push_back(store_.own(store_.values, store_.buckets[index]));
    }
    Instruction& update = emit_.kernel(make_op<Update>(rule), inputs, updated);
    if (!rule.preconditions() && !rule.orthogonalizes) update.applies = index;
    if (!in_one_pass) {
      emit_.kernel(make_op<Digest>(), {masters, tags(index)}, {digest});
      refresh_values(emit_, index);
    }
    move_average(emit_, rule_, store_, store_.buckets[index], clock_, digest);
    gather_values(emit_, store_.buckets[index]);
  }

  Emitter& emit_;
  const UpdateRule& rule_;
  const RankState& state_;
  const ParamStore& store_;
  bool on_host_;
  TensorView clock_;
  std::optional<TensorView> layer_sums_;  ///< once a norm phase has measured them
};

void move_statistics(Emitter& emit, const UpdateRule& rule) {
  const RankState& state = emit.state();
  const ParamStore& store = state.statistics;
  for (int index = 0; index < count_of(store.buckets); ++index) {
    const Bucket& bucket = store.buckets[index];
    const TensorView values = store.own(store.values, bucket);
    const int first = std::ranges::find(store.slots, bucket.unit, &Slot::unit)->parameter;
    emit.kernel(make_op<MoveStatistics>(emit.plan().network->parameters[first].momentum),
                {store.own(store.sums, bucket),
                 {state.control, records<StepControl>()},
                 {state.clock, records<OptimizerClock>()}},
                {values.accumulated()})
        .applies = index;
    const TensorView digest{state.digest.accumulated(), records<uint64_t>()};
    emit.kernel(make_op<Digest>(), {values, store.own(store.tags, bucket)}, {digest});
    move_average(emit, rule, store, bucket, {state.clock, records<OptimizerClock>()}, digest);
  }
}

}  // namespace

void emit_step_start(Emitter& emit, const Batch& batch) {
  const RankState& state = emit.state();
  emit.copy(state.host_control, state.control);
  emit.copy(state.host_sums_start, state.sums);
  if (batch.averaged) swap_averages(emit);
  if (!batch.training) return;
  if (batch.refresh) emit.clear(state.factors.sums.operand);
  emit.clear(state.layer_sums.operand);
  const PageArray& sums = state.weights.sums;
  const auto pages = static_cast<int>(sums.operand.bytes / sums.entry.bytes());
  for (int thread = 0; thread < emit.plan().threads(); ++thread) {
    const Range share = even_share(pages, emit.plan().threads(), thread);
    emit.take_tile(thread);
    emit.clear(sums.pages(share.begin, share.size()));
  }
  emit.clear(state.statistics.sums.operand);
  emit.clear(state.digest);
}

void emit_update(Emitter& emit, const UpdateRule& rule, bool refresh) {
  const RankState& state = emit.state();
  const int parameters = count_of(emit.plan().network->parameters);
  finish_sums(emit);
  measure(emit, make_op<MeasureGradient>(), state.weights.sums,
          {state.totals(), records<StepTotals>()});
  if (refresh) {
    emit_traces(emit);
    sum_over_world(emit, state.layer_sums.operand);
  }

  // From here on all ranks know the norm and every fault, so they clip alike, and skip the step
  // together or not at all.
  sum_over_world(emit, state.sums);
  emit.kernel(make_op<CheckOverflowAndClip>(rule),
              {{state.faults({0, parameters}), records<Faults>(parameters)},
               {state.totals(), records<StepTotals>()}},
              {{state.clock.accumulated(), records<OptimizerClock>()}});

  if (refresh) emit_inversion(emit, rule);
  OptimizerPhases phases(emit, rule);
  phases.measure_layers();
  phases.update_weights();
  move_statistics(emit, rule);
  sum_over_world(emit, state.digest);
  emit.copy(state.sums, state.host_sums);
  emit.copy(state.digest, state.host_digest);
}

void emit_evaluation_end(Emitter& emit, const Batch& batch) {
  if (batch.averaged) swap_averages(emit);
  sum_over_world(emit, emit.state().totals());
  emit.copy(emit.state().sums, emit.state().host_sums);
}

}  // namespace isotrain
