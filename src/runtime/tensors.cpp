#include "runtime/tensors.h"

#include <algorithm>

#include "base/numerics/fixed_point.h"
#include "base/numerics/rounding.h"
#include "runtime/gather_buffer.h"

namespace isotrain {

namespace {

using Kind = TensorId::Kind;

const PageArray& array_of(const ParamStore& store, const TensorId& id) {
  if (id.kind == Kind::OptimizerState) return store.optimizer_state.at(id.state).array;
  if (id.kind == Kind::Average && store.average.exists()) return store.average;
  return id.kind == Kind::Gradient ? store.sums : store.masters;
}

const ParamStore& store_of(const Rank& rank, const Parameter& parameter, Kind kind) {
  return kind == Kind::Inverses ? rank.state().factors : rank.state().store_of(parameter);
}

std::span<const OwnedRun> runs_of(const Rank& rank, const ParamStore& store, int parameter) {
  const auto found =
      std::ranges::equal_range(rank.owned_runs(store), parameter, {},
                               [](const OwnedRun& run) { return run.slot->parameter; });
  return {found.begin(), found.end()};
}

std::vector<float> read_floats(const Rank& rank, const PageArray& array, const OwnedRun& run) {
  if (array.entry.type == DType::F32) return rank.read<float>(array.of(run));
  const std::vector<int64_t> sums = rank.read<int64_t>(array.of(run));
  std::vector<float> values(sums.size());
  std::ranges::transform(sums, values.begin(), from_fixed);
  return values;
}

void write_floats(Rank& rank, const Operand& operand, DType type, std::span<const float> values) {
  if (type == DType::F32) return rank.write(operand, values);
  std::vector<std::byte> rounded(values.size() * bytes_of(type));
  narrow(type, values, rounded.data());
  rank.write<std::byte>(operand, rounded);
}

/// Where each slice starts if all lie one after another as they are stored, and then their end.
std::vector<int64_t> slice_starts(const Parameter& parameter, Kind kind) {
  std::vector<int64_t> starts{0};
  for (int slice = 0; slice < parameter.slices(); ++slice) {
    const Shape tile = parameter.tile(slice);
    starts.push_back(
        starts.back() +
        round_up((kind == Kind::Inverses ? FactorLayout(tile).shape() : tile).elements(),
                 kPageElements));
  }
  return starts;
}

bool has_average(const Plan& plan, const Parameter& parameter) {
  return plan.states[0].store_of(parameter).average.exists();
}

}  // namespace

std::vector<StateTensor> state_tensors(const Plan& plan) {
  const RankState& any = plan.states[0];
  std::vector<StateTensor> tensors;
  for (int index = 0; index < count_of(plan.network->parameters); ++index) {
    const Parameter& parameter = plan.network->parameters[index];
    const auto add = [&](Kind kind, int state, const std::string& group) {
      tensors.push_back({{index, kind, state},
                         '/' + group + '/' + parameter.name,
                         parameter.dims,
                         parameter.shape.elements()});
    };
    add(Kind::Value, 0, "weights");
    if (has_average(plan, parameter)) add(Kind::Average, 0, "average");
    if (!parameter.trains()) continue;
    for (int i = 0; i < count_of(any.weights.optimizer_state); ++i)
      add(Kind::OptimizerState, i, any.weights.optimizer_state[i].name);
    if (!any.preconditions() || !is_preconditioned(parameter)) continue;
    add(Kind::Inverses, 0, "thor/inverses");
    StateTensor& inverses = tensors.back();
    inverses.elements = slice_starts(parameter, Kind::Inverses).back();
    inverses.dims = {inverses.elements / kFactorElements, kFactorWidth, kFactorWidth};
  }
  return tensors;
}

std::vector<float> read_tensor(const Executor& executor, const TensorId& id) {
  const Parameter& of = executor.plan().network->parameters[id.parameter];
  const std::vector<int64_t> starts = slice_starts(of, id.kind);

  GatherBuffer pieces;
  for (const Rank& rank : executor.ranks()) {
    const ParamStore& store = store_of(rank, of, id.kind);
    for (const OwnedRun& run : runs_of(rank, store, id.parameter)) {
      if (!run.counted) continue;
      pieces.add(starts[run.slot->slice] + run.first_in_slot * kPageElements,
                 read_floats(rank, array_of(store, id), run));
    }
  }
  std::vector<float> stored = pieces.gather(executor.transport(), starts.back());
  if (!executor.transport().is_root() || id.kind == Kind::Inverses) return stored;
  if (id.kind == Kind::Gradient) {
    for (float& value : stored) value *= executor.sum_scale();
  }
  std::vector<float> logical(of.shape.elements());
  for (int slice = 0; slice < of.slices(); ++slice)
    of.insert(slice, std::span(stored).subspan(starts[slice]), logical);
  return logical;
}

void write_tensor(Executor& executor, const TensorId& id,
                  const std::function<std::vector<float>()>& logical) {
  const Parameter& of = executor.plan().network->parameters[id.parameter];
  const std::vector<int64_t> starts = slice_starts(of, id.kind);
  std::vector<float> whole;
  for (int slice = 0; slice < of.slices(); ++slice) {
    std::vector<float> extracted;
    const auto stored = [&]() -> std::span<const float> {
      if (whole.empty()) whole = logical();
      const int64_t length = starts[slice + 1] - starts[slice];
      if (id.kind == Kind::Inverses) return std::span(whole).subspan(starts[slice], length);
      if (extracted.empty()) {
        extracted.resize(length);
        of.extract(slice, whole, extracted);
      }
      return extracted;
    };
    const auto write = [&](Rank& rank, const PageArray& array, const Slot& slot) {
      if (array.whole) return write_floats(rank, array.of(slot), array.entry.type, stored());
      for (const OwnedRun& run : runs_of(rank, store_of(rank, of, id.kind), id.parameter)) {
        if (run.slot != &slot) continue;
        write_floats(
            rank, array.of(run), array.entry.type,
            stored().subspan(run.first_in_slot * kPageElements, run.pages * kPageElements));
      }
    };
    for (Rank& rank : executor.ranks()) {
      const ParamStore& store = store_of(rank, of, id.kind);
      const Slot* slot = store.find(id.parameter, slice);
      if (slot == nullptr) continue;
      write(rank, array_of(store, id), *slot);
      if (id.kind == Kind::Value && store.has_own_masters()) write(rank, store.values, *slot);
    }
  }
}

void load_parameters(Executor& executor, const std::function<std::vector<float>(int)>& value_of) {
  for (int index = 0; index < count_of(executor.plan().network->parameters); ++index) {
    const auto value = [&] { return value_of(index); };
    write_tensor(executor, {index}, value);
    if (has_average(executor.plan(), executor.plan().network->parameters[index]))
      write_tensor(executor, {index, Kind::Average}, value);
  }
}

uint64_t digest_of_parameters(const Executor& executor) {
  uint64_t own = 0;
  for (const Rank& rank : executor.ranks()) {
    for (const ParamStore* store : {&rank.state().weights, &rank.state().statistics}) {
      for (const OwnedRun& run : rank.owned_runs(*store)) {
        for (const PageArray* array : {&store->masters, &store->average}) {
          if (!run.counted || !array->exists()) continue;
          const std::vector<float> values = read_floats(rank, *array, run);
          for (int64_t page = 0; page < run.pages; ++page)
            own += page_digest(&values[page * kPageElements],
                               run.slot->first_id + run.first_in_slot + page);
        }
      }
    }
  }
  uint64_t digest = 0;
  for (const std::string& each : executor.transport().all_gather(std::to_string(own)))
    digest += std::stoull(each);
  return digest;
}

std::vector<LayerCurvature> read_curvature(const Executor& executor) {
  const Rank& rank = executor.ranks().front();
  if (!rank.state().preconditions()) return {};
  return rank.read<LayerCurvature>(rank.state().curvature.operand);
}

void write_curvature(Executor& executor, std::span<const LayerCurvature> layers) {
  for (Rank& rank : executor.ranks()) rank.write(rank.state().curvature.operand, layers);
}

OptimizerClock read_clock(const Executor& executor) {
  const Rank& rank = executor.ranks().front();
  return rank.read<OptimizerClock>(rank.state().clock)[0];
}

void write_clock(Executor& executor, const OptimizerClock& clock) {
  for (Rank& rank : executor.ranks()) rank.write<OptimizerClock>(rank.state().clock, {&clock, 1});
}

}  // namespace isotrain
