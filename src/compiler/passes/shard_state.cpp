#include <algorithm>
#include <limits>
#include <set>
#include <utility>

#include "base/errors.h"
#include "compiler/passes/passes.h"
#include "ir/optim/step_state.h"
#include "ir/optim/thor.h"
#include "ir/optim/update_rule.h"
#include "ir/step_control.h"

namespace isotrain {

namespace {

constexpr int64_t kMostBuckets = 1 << 15;

/// Lays out the state of one stage and TP rank.
class StateBuilder {
 public:
  StateBuilder(Emitter& emit, const Job& job, const Coordinates& at)
      : emit_(emit),
        plan_(emit.plan()),
        layout_(plan_.layout),
        rule_(UpdateRule::of(job)),
        at_(at),
        sum_type_(job.sums == Sums::Exact ? DType::I64 : DType::F32) {}

  RankState build() {
    state_.weights.shards = layout_.zero >= 1 ? plan_.mesh().shards() : 1;
    assign_slots();
    place_weights();
    place_statistics();
    place_frozen();
    place_records();
    place_rate_factors();
    if (rule_.preconditions()) place_factors();
    return std::move(state_);
  }

 private:
  /// A unit that is being filled. Every stage cuts all of them, to learn the shared buckets.
  struct OpenUnit {
    std::set<int> stages = {};
    std::set<int> users = {};
    bool by_grains = false;
    std::vector<Slot> slots = {};
    int64_t pages = 0;
  };

  void assign_slots() {
    const std::vector<Parameter>& parameters = plan_.network->parameters;
    const std::vector<std::set<int>> users = users_of(*plan_.network);
    OpenUnit unit;
    OpenUnit statistics{{at_.stage}};
    OpenUnit frozen_weights{{at_.stage}};
    OpenUnit frozen_statistics{{at_.stage}};
    int weights = 0;
    double momentum = kBatchNormMomentum;  // of all statistics in a unit
    const bool by_block =
        streams_sums(layout_, plan_.mesh()) || rule_.preconditions() || rule_.orthogonalizes;
    for (int index = 0; index < count_of(parameters); ++index) {
      std::set<int> stages;
      for (const int block : users[index]) stages.insert(plan_.placement.stage_of_block(block));
      const TpMode mode = plan_.placement.modes[*users[index].begin()];
      const Parameter& parameter = parameters[index];
      const bool first_stage = *stages.begin() == at_.stage;
      if (!parameter.statistic && std::ranges::count(layout_.bucket_splits, weights++) > 0)
        close(std::exchange(unit, {}), state_.weights);
      if (!parameter.trains()) {
        if (!parameter.group.frozen &&
            std::exchange(momentum, parameter.momentum) != parameter.momentum)
          close(std::exchange(statistics, {{at_.stage}}), state_.statistics);
        OpenUnit elsewhere;
        OpenUnit& frozen = parameter.statistic ? frozen_statistics : frozen_weights;
        OpenUnit& own = parameter.group.frozen ? frozen : statistics;
        add_slots(index, mode, first_stage, stages.contains(at_.stage) ? own : elsewhere);
        continue;
      }
      const bool by_grains = mode == TpMode::Grains;
      if (stages != unit.stages || by_grains != unit.by_grains ||
          (by_block && users[index] != unit.users)) {
        close(std::exchange(unit, {stages, users[index], by_grains}), state_.weights);
      }
      add_slots(index, mode, first_stage, unit);
    }
    close(unit, state_.weights);
    close(statistics, state_.statistics);
    close(frozen_weights, state_.frozen_weights);
    close(frozen_statistics, state_.frozen_statistics);
    if (!layout_.bucket_splits.empty() && std::ranges::max(layout_.bucket_splits) >= weights) {
      refuse("--bucket-splits names weight {}, and this model has {}; use 1 to {}",
             std::ranges::max(layout_.bucket_splits), weights, weights - 1);
    }
  }

  void add_slots(int index, TpMode mode, bool first_stage, OpenUnit& unit) {
    const Parameter& parameter = plan_.network->parameters[index];
    const Range held = plan_.placement.slices(mode, at_.tp_rank, parameter.slices());
    for (int slice = 0; slice < parameter.slices(); ++slice) {
      const int64_t pages = ceil_div(parameter.tile(slice).elements(), kPageElements);
      if (held.contains(slice)) {
        unit.slots.push_back({index, slice, unit.pages, pages, next_id_,
                              first_stage && (held.size() < parameter.slices() || at_.tp_rank == 0),
                              0, mode == TpMode::Grains});
        unit.pages += pages;
      }
      next_id_ += pages;
    }
  }

  int64_t most_shard_pages(int shards) const {
    if (!layout_.bucket_mb && !layout_.bucket_splits.empty())
      return std::numeric_limits<int>::max();
    const double mib = layout_.bucket_mb.value_or(usual_bucket_mib(plan_.device, plan_.mesh().dp));
    const int64_t pages =
        static_cast<int64_t>(mib * 0x1p20) / flat(kPageElements, sum_type_).bytes();
    return std::max<int64_t>(pages / shards, 1);
  }

  void close(const OpenUnit& unit, ParamStore& store) {
    const bool held = unit.stages.contains(at_.stage);
    const int64_t owned = ceil_div(unit.pages, store.shards);
    const int64_t most = most_shard_pages(store.shards);
    if (count_of(store.buckets) + owned / most > kMostBuckets) {
      refuse("a rank would have over {} buckets; raise --bucket-mb", kMostBuckets);
    }
    for (int64_t first = 0; first < owned; first += most) {
      const int64_t pages = std::min(most, owned - first);
      if (unit.stages.size() > 1)
        state_.shared_buckets.push_back({held ? count_of(store.buckets) : -1, pages});
      if (!held) continue;
      store.buckets.push_back({store.pages() + first * store.shards, pages,
                               store.owned_pages + first, count_of(store.units)});
    }
    if (!held) return;
    for (Slot slot : unit.slots) {
      slot.first_page += store.pages();
      slot.unit = count_of(store.units);
      store.slots.push_back(slot);
    }
    store.units.push_back({store.pages(), owned * store.shards, unit.by_grains});
    store.owned_pages += owned;
  }

  Operand buffer(const std::string& name, int64_t bytes, bool on_host, bool kept) {
    return emit_.append({name, on_host ? Segment::HostState : Segment::State, bytes, 0, kept},
                        on_host ? state_.host_bytes : state_.device_bytes);
  }

  PageArray allocate(const std::string& name, const ParamStore& store, PageArray array,
                     bool kept = true) {
    const int64_t pages = array.whole ? store.pages() : store.owned_pages;
    array.operand = buffer(name, pages * array.entry.bytes(), array.on_host, kept);
    return array;
  }

  void place_weights() {
    ParamStore& store = state_.weights;
    const DType type = plan_.network->type;
    const bool host_update = layout_.offload != Offload::None;
    const bool host_all = layout_.offload == Offload::All;
    const PageArray owned_floats{{}, flat(kPageElements), false, host_update};

    store.values = allocate(
        "weights", store,
        {{}, flat(kPageElements, type), !streams_weights(layout_, plan_.mesh()), host_all});
    const bool serve_as_masters = type == DType::F32 && host_update == host_all;
    store.masters = serve_as_masters ? store.values : allocate("masters", store, owned_floats);
    store.sums = allocate(
        "weights_sums", store,
        {{}, flat(kPageElements, sum_type_), !streams_sums(layout_, plan_.mesh()), host_all},
        false);
    for (const char* name : rule_.state_names())
      store.optimizer_state.push_back({name, allocate(name, store, owned_floats)});
    if (rule_.average_decay > 0) store.average = allocate("average", store, owned_floats);
    if (!host_all) store.tags = allocate("weights_tags", store, {{}, records<PageTag>()});
    if (!host_update) return;

    store.host_tags = allocate("weights_tags", store, {{}, records<PageTag>(), false, true});
    state_.host_clock = buffer("clock", records<OptimizerClock>().bytes(), true, false);
    const int64_t layer_bytes =
        rule_.norms != NormPhase::None
            ? records<LayerSums>(count_of(plan_.network->parameters)).bytes()
            : 0;
    state_.host_layer_sums = buffer("layer_sums", layer_bytes, true, false);
    state_.host_record =
        buffer("record", std::max(records<StepTotals>().bytes(), layer_bytes), true, false);
    int64_t longest = 0;
    for (const Bucket& bucket : store.buckets) longest = std::max(longest, bucket.shard_pages);
    for (int i = 0; i < 2; ++i) {
      state_.staged_sums[i] =
          buffer("staged_sums", longest * store.sums.entry.bytes(), true, false);
      if (rule_.orthogonalizes)
        state_.staged_directions[i] =
            buffer("staged_directions", flat(longest * kPageElements).bytes(), true, false);
      if (host_all || type == DType::F32) continue;
      state_.staged_values[i] =
          buffer("staged_weights", longest * store.values.entry.bytes(), true, false);
    }
  }

  void place_statistics() {
    ParamStore& store = state_.statistics;
    store.masters = store.values = allocate("statistics", store, {{}, flat(kPageElements), true});
    store.sums = allocate("statistics_sums", store,
                          {{}, flat(kPageElements * WideSum::kWords, DType::I64), true}, false);
    if (rule_.average_decay > 0)
      store.average = allocate("average_statistics", store, {{}, flat(kPageElements)});
    store.tags = allocate("statistics_tags", store, {{}, records<PageTag>()});
  }

  /// In 16 bits the host keeps the weights as they came, for checkpoints and exports.
  void place_frozen() {
    const auto place = [&](const std::string& name, ParamStore& store, DType type) {
      if (store.slots.empty()) return;
      store.masters = store.values = allocate(name, store, {{}, flat(kPageElements, type), true});
      if (type != DType::F32)
        store.masters = allocate(name + "_masters", store, {{}, flat(kPageElements), true, true});
    };
    place("frozen_weights", state_.frozen_weights, plan_.network->type);
    place("frozen_statistics", state_.frozen_statistics, DType::F32);
  }

  void place_rate_factors() {
    const std::vector<Parameter>& parameters = plan_.network->parameters;
    if (std::ranges::all_of(parameters,
                            [](const Parameter& each) { return each.group.rate_factor == 1; }))
      return;
    const Shape factors = records<double>(count_of(parameters));
    state_.rate_factors = {
        buffer("rate_factors", factors.bytes(), state_.weights.masters.on_host, true), factors};
  }

  void place_records() {
    const int64_t sums_bytes = records<StepTotals>().bytes() +
                               records<Faults>(count_of(plan_.network->parameters)).bytes();
    state_.control = buffer("control", records<StepControl>().bytes(), false, false);
    state_.clock = buffer("clock", records<OptimizerClock>().bytes(), false, true);
    state_.sums = buffer("totals", sums_bytes, false, false);
    state_.digest = buffer("digest", records<uint64_t>().bytes(), false, false);
    state_.host_control = buffer("control", state_.control.bytes, true, true);
    state_.host_sums_start = buffer("totals_start", sums_bytes, true, true);
    state_.host_sums = buffer("totals", sums_bytes, true, false);
    state_.host_digest = buffer("digest", state_.digest.bytes, true, false);
    if (rule_.norms == NormPhase::None && !rule_.preconditions()) return;
    const Shape layers = records<LayerSums>(count_of(plan_.network->parameters));
    state_.layer_sums = {buffer("layer_sums", layers.bytes(), false, false), layers};
  }

  /// The replicas share out the inversions, so each shard is whole matrices.
  void place_factors() {
    ParamStore& store = state_.factors;
    store.shards = plan_.mesh().shards();
    int64_t pages = 0;
    for (Slot slot : state_.weights.slots) {
      const Parameter& parameter = plan_.network->parameters[slot.parameter];
      if (!is_preconditioned(parameter)) continue;
      slot.first_page = pages;
      slot.pages = FactorLayout(parameter.tile(slot.slice)).shape().n * kPagesPerFactor;
      store.slots.push_back(slot);
      pages += slot.pages;
    }
    store.owned_pages = round_up(ceil_div(pages, store.shards), kPagesPerFactor);
    const int64_t most = round_up(most_shard_pages(store.shards), kPagesPerFactor);
    for (int64_t first = 0; first < store.owned_pages; first += most) {
      store.buckets.push_back(
          {first * store.shards, std::min(most, store.owned_pages - first), first});
    }
    store.masters = store.values = allocate("inverses", store, {{}, flat(kPageElements), true});
    store.sums = allocate("factor_sums", store, {{}, flat(kPageElements, sum_type_), true}, false);
    store.tags = allocate("factor_tags", store, {{}, records<PageTag>()});
    const Shape layers = records<LayerCurvature>(count_of(plan_.network->parameters));
    state_.curvature = {buffer("curvature", layers.bytes(), false, true), layers};
  }

  Emitter& emit_;
  const Plan& plan_;
  const Layout& layout_;
  UpdateRule rule_;
  Coordinates at_;
  DType sum_type_;
  RankState state_;
  int64_t next_id_ = 0;
};

}  // namespace

bool streams_sums(const Layout& layout, const Mesh& mesh) {
  return layout.offload == Offload::All || (layout.zero >= 2 && mesh.shards() > 1);
}

bool streams_weights(const Layout& layout, const Mesh& mesh) {
  return layout.offload == Offload::All || (layout.zero == 3 && mesh.shards() > 1);
}

RankState shard_state(Emitter& emit, const Job& job, const Coordinates& at) {
  return StateBuilder(emit, job, at).build();
}

}  // namespace isotrain
