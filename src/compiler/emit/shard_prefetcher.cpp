#include "compiler/emit/shard_prefetcher.h"

#include <utility>

#include "ir/optim/step_ops.h"

namespace isotrain {

namespace {

/// In place, into the shard of each. Without shards it sums over all replicas.
void reduce_among_shards(Emitter& emit, const ParamStore& store, const PageArray& sums,
                         const Bucket& bucket) {
  const bool sharded = store.shards > 1;
  emit.collective(sharded ? Action::ReduceScatter : Action::AllReduce,
                  sharded ? emit.plan().mesh().shard_axis() : Axis::Data, store.all(sums, bucket),
                  store.own(sums, bucket).operand, sums.entry.type);
}

}  // namespace

std::set<int> buckets_touched(const Graph& graph, const NodeRun& nodes, const ParamStore& store,
                              Role role) {
  std::set<int> buckets;
  for (const Node* node : nodes) {
    for (const ValueId id : role == Role::Parameter ? node->inputs : node->outputs) {
      const Value& value = graph.values[id];
      for (int slice = 0; value.role == role && slice < count_of(value.tiles); ++slice) {
        const Slot* slot = store.find(value.parameter, slice);
        const Range run = slot == nullptr ? Range{} : store.buckets_of(*slot);
        for (int bucket = run.begin; bucket < run.end; ++bucket) buckets.insert(bucket);
      }
    }
  }
  return buckets;
}

PageArray window_of(Emitter& emit, const ParamStore& store, int unit, const Shape& entry,
                    const char* name) {
  PageArray array{emit.scratch(name, store.units[unit].pages * entry.bytes()), entry, true};
  array.operand.offset = -store.units[unit].first_page * entry.bytes();
  return array;
}

void sum_along(Emitter& emit, Axis axis, const SharedBucket& shared) {
  const ParamStore& store = emit.state().weights;
  const bool held = shared.bucket >= 0;
  const Operand own =
      held ? store.own(store.sums, store.buckets[shared.bucket]).operand : Operand{};
  const bool in_place = held && !store.sums.on_host;
  const Operand sums =
      in_place ? own : emit.scratch("shared_sums", shared.shard_pages * store.sums.entry.bytes());
  if (!held) emit.clear(sums);
  if (held && !in_place) emit.copy(own, sums);
  emit.collective(Action::AllReduce, axis, sums, sums, store.sums.entry.type);
  if (held && !in_place) emit.copy(sums, own);
}

void reduce_bucket(Emitter& emit, const ParamStore& store, const Bucket& bucket) {
  reduce_among_shards(emit, store, store.sums, bucket);
  if (!has_groups(emit.plan().mesh(), store)) return;
  const Operand own = store.own(store.sums, bucket).operand;
  emit.collective(Action::AllReduce, Axis::AcrossGroups, own, own, store.sums.entry.type);
}

void reduce_over_tp_ranks(Emitter& emit, const ParamStore& store) {
  const auto end = store.slots.end();
  for (auto first = store.slots.begin();
       (first = std::ranges::find(first, end, true, &Slot::by_grains)) != end;) {
    const auto after = std::ranges::find(first, end, false, &Slot::by_grains);
    const Slot& last = *std::prev(after);
    const Operand run =
        store.sums.pages(first->first_page, last.first_page + last.pages - first->first_page);
    emit.collective(Action::AllReduce, Axis::Tensor, run, run, store.sums.entry.type);
    first = after;
  }
}

ShardPrefetcher::ShardPrefetcher(Emitter& emit, const Graph& graph, const ParamStore& store,
                                 const std::vector<NodeRun>& runs, const std::set<int>& closing)
    : emit_(emit), store_(store) {
  for (const int bucket : closing) last_run_[bucket] = -1;
  for (int run = 0; run < count_of(runs); ++run) {
    read_.push_back(buckets_touched(graph, runs[run], store, Role::Parameter));
    accumulated_.push_back(buckets_touched(graph, runs[run], store, Role::Gradient));
    for (const int bucket : accumulated_.back()) {
      if (closing.contains(bucket)) last_run_[bucket] = run;
    }
  }
  reduce_closed(-1);
  next_values_ = fetch(0);
}

void ShardPrefetcher::enter(int run) {
  values_ = std::exchange(next_values_, fetch(run + 1));  // a block ahead
  if (store_.sums.whole) return;
  for (const int index : accumulated_[run]) {
    const Bucket& bucket = store_.buckets[index];
    emit_.clear(store_.all(window(sums_, "unit_sums", store_.sums, bucket.unit), bucket));
  }
}

void ShardPrefetcher::leave(int run) {
  if (store_.sums.whole) return reduce_closed(run);
  // A block behind, so that the messages had this block's time to finish.
  if (run > 0) collect(run - 1, previous_sums_);
  for (const int index : accumulated_[run]) {
    const Bucket& bucket = store_.buckets[index];
    reduce_among_shards(emit_, store_, sums_.at(bucket.unit), bucket);
  }
  previous_sums_ = std::exchange(sums_, {});
  if (run + 1 == count_of(accumulated_)) collect(run, previous_sums_);
}

Operand ShardPrefetcher::values_of(const Slot& slot) const {
  return (store_.values.whole ? store_.values : values_.at(slot.unit)).of(slot);
}

Operand ShardPrefetcher::sums_of(const Slot& slot) const {
  return (store_.sums.whole ? store_.sums : sums_.at(slot.unit)).of(slot);
}

const PageArray& ShardPrefetcher::window(Windows& windows, const char* name, const PageArray& like,
                                         int unit) {
  PageArray& array = windows[unit];
  if (!array.exists()) array = window_of(emit_, store_, unit, like.entry, name);
  return array;
}

ShardPrefetcher::Windows ShardPrefetcher::fetch(int run) {
  Windows windows;
  if (store_.values.whole || run == count_of(read_)) return windows;
  for (const int index : read_[run]) {
    const Bucket& bucket = store_.buckets[index];
    const PageArray& values = window(windows, "unit_weights", store_.values, bucket.unit);
    Operand shard = store_.own(store_.values, bucket).operand;
    if (store_.values.on_host) {
      const Operand kept = std::exchange(shard, store_.own(values, bucket).operand);
      emit_.copy(kept, shard);
    }
    if (store_.shards > 1)
      emit_.collective(Action::AllGather, emit_.plan().mesh().shard_axis(), shard,
                       store_.all(values, bucket));
  }
  return windows;
}

void ShardPrefetcher::collect(int run, const Windows& sums) {
  for (const int index : accumulated_[run]) {
    const Bucket& bucket = store_.buckets[index];
    TensorView share = store_.own(sums.at(bucket.unit), bucket);
    if (store_.sums.on_host) share = emit_.copy_into(share, emit_.state().staged_sums[index % 2]);
    emit_.kernel(make_op<Accumulate>(), {share}, {store_.own(store_.sums, bucket).accumulated()});
  }
  reduce_closed(run);
}

void ShardPrefetcher::reduce_closed(int run) {
  for (const auto& [bucket, last] : last_run_) {
    if (last != run) continue;
    if (store_.sums.whole) {
      reduce_bucket(emit_, store_, store_.buckets[bucket]);
    } else {
      sum_along(emit_, Axis::AcrossGroups, {bucket, store_.buckets[bucket].shard_pages});
    }
  }
}

}  // namespace isotrain
