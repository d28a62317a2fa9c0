#include <algorithm>
#include <map>

#include "compiler/interval_map.h"
#include "compiler/verify/checks.h"
#include "ir/optim/step_ops.h"
#include "ir/optim/thor.h"

namespace isotrain {

namespace {

/// What is known of some bytes that hold gradient or statistics sums.
struct Sum {
  bool known = false;  ///< it started from zeros
  const Slot* slot = nullptr;
  int64_t shift = 0;  ///< from an address to the byte's place in the slot
  int accumulations = 0;
  // How often it has been reduced. A sum over all replicas counts for the first two.
  int over_replicas = 0;  ///< of a shard group
  int over_groups = 0;
  int over_tp_ranks = 0;
  int over_stages = 0;
};

/// Follows each sum from its zeros, through accumulations, messages and copies, to the kernel that
/// applies it.
class SumTracker {
 public:
  SumTracker(const Plan& plan, const Program& program, const Coordinates& at)
      : plan_(plan), graph_(plan.graph(program.batch)), state_(plan.state(at)), at_(at) {
    for_each_owed(plan, program, at, [&](const TileId& tile) {
      const Value& value = graph_.values[tile.value];
      ++owed_[state_.store_for(value.role).find(value.parameter, tile.slice)];
    });
    for (const ParamStore* store : {&state_.weights, &state_.statistics, &state_.factors}) {
      if (store == &state_.factors && !program.batch.refresh) continue;
      for (const OwnedRun& run : store->owned_runs(at.dp_rank)) {
        const Operand masters = store->masters.of(run);
        unapplied_[{masters.buffer, masters.offset}] = run;
      }
    }
  }

  void follow(const IssuedInstruction& issued) {
    issued_ = &issued;
    const Instruction& instruction = issued.instruction();
    if (instruction.part.number + 1 < instruction.part.count) return;  // the last stands for all
    const Op* op = instruction.kernel < 0 ? nullptr : plan_.kernels[instruction.kernel].op.get();
    for (size_t i = 0; i < instruction.accumulations.size(); ++i)
      accumulate(instruction.accumulations[i], instruction.accumulated_grains,
                 instruction.outputs[i]);
    if (!instruction.accumulations.empty()) return;
    if (instruction.route.reduces()) return reduce(instruction);
    if (instruction.route.action == Action::Copy) return entry(instruction, false);
    if (dynamic_cast<const Accumulate*>(op) != nullptr) return entry(instruction, true);
    if (instruction.applies) apply(instruction, store_applied_by(op), *instruction.applies);
    for (const Operand& output : instruction.outputs) {
      sums_.assign(begin(output), begin(output) + output.bytes,
                   {dynamic_cast<const Clear*>(op) != nullptr});
    }
  }

  void finish() const {
    if (unapplied_.empty()) return;
    reject(at_, name(*unapplied_.begin()->second.slot) + " is never updated");
  }

 private:
  [[noreturn]] void complain(const std::string& what) const {
    reject(at_, describe(plan_, *issued_) + ' ' + what);
  }
  const std::string& name(const Slot& slot) const {
    return plan_.network->parameters[slot.parameter].name;
  }

  int64_t begin(const Operand& operand) const {
    return in_space(on_host(plan_.buffers[operand.buffer].segment) ? 1 : 0,
                    plan_.address(*issued_->call, operand, at_.dp_rank));
  }

  void merge(Sum& into, const Sum& from) const {
    if (from.slot == nullptr) return;
    if (into.slot != nullptr && (into.slot != from.slot || into.shift != from.shift))
      complain("adds into the wrong sum");
    into.slot = from.slot;
    into.shift = from.shift;
    into.accumulations += from.accumulations;
  }

  void accumulate(const TileId& tile, int grains, const Operand& into) {
    const Value& value = graph_.values[tile.value];
    if (value.role == Role::Metric) {
      if (begin(into) != begin(state_.totals())) complain("adds into the wrong sum");
      return;
    }
    const Slot* slot = state_.store_for(value.role).find(value.parameter, tile.slice);
    sums_.for_each(begin(into), begin(into) + into.bytes, [&](Sum& sum) {
      if (sum.over_replicas + sum.over_tp_ranks + sum.over_stages > 0)
        complain("adds to a sum that has been reduced");
      merge(sum, {true, slot, -begin(into), grains});
    });
  }

  /// Reductions of sums are in place.
  void reduce(const Instruction& instruction) {
    const Operand& result = instruction.outputs[0];
    sums_.for_each(begin(result), begin(result) + result.bytes, [&](Sum& sum) {
      const Axis axis = instruction.route.axis;
      sum.over_replicas += axis == Axis::Data || axis == Axis::InGroup ? 1 : 0;
      sum.over_groups += axis == Axis::Data || axis == Axis::AcrossGroups ? 1 : 0;
      sum.over_tp_ranks += axis == Axis::Tensor ? 1 : 0;
      sum.over_stages += axis == Axis::Pipeline ? 1 : 0;
    });
  }

  void entry(const Instruction& instruction, bool adds) {
    const int64_t from = begin(instruction.inputs[0]);
    const int64_t distance = begin(instruction.outputs[0]) - from;
    for (const auto& run : sums_.runs(from, from + instruction.inputs[0].bytes)) {
      Sum moved = run.value;
      moved.shift -= distance;
      sums_.for_each(run.begin + distance, run.end + distance, [&](Sum& sum) {
        if (!adds || (sum.known && sum.accumulations + sum.over_replicas == 0)) {
          sum = moved;
          return;
        }
        if (sum.over_replicas != moved.over_replicas || sum.over_groups != moved.over_groups)
          complain("adds a reduced sum and one that is not");
        merge(sum, moved);
      });
    }
  }

  const ParamStore& store_applied_by(const Op* op) const {
    if (dynamic_cast<const Invert*>(op) != nullptr) return state_.factors;
    return dynamic_cast<const MoveStatistics*>(op) != nullptr ? state_.statistics : state_.weights;
  }

  void apply(const Instruction& instruction, const ParamStore& store, int bucket) {
    const Operand masters = store.own(store.masters, store.buckets.at(bucket)).operand;
    const int64_t first = masters.offset + plan_.mesh().shard_of(at_.dp_rank) * masters.dp_stride;
    const int64_t entry_bytes = store.sums.entry.bytes();
    auto next = unapplied_.lower_bound({masters.buffer, first});
    for (;
         next != unapplied_.end() && next->first < std::pair(masters.buffer, first + masters.bytes);
         next = unapplied_.erase(next)) {
      const OwnedRun& run = next->second;
      const int64_t at = begin(instruction.inputs[0]) +
                         (next->first.second - first) / store.masters.entry.bytes() * entry_bytes;
      sums_.for_each(at, at + run.pages * entry_bytes, [&](const Sum& sum) {
        check(sum, *run.slot, run.first_in_slot * entry_bytes - at);
      });
    }
  }

  void check(const Sum& sum, const Slot& slot, int64_t shift) {
    if (!sum.known || (sum.slot != nullptr && (sum.slot != &slot || sum.shift != shift))) {
      complain("finds the wrong sum for " + name(slot));
    }
    const int owed = owed_[&slot];
    if (sum.accumulations != owed)
      complain(fmt::format("finds {} of the {} terms of {}", sum.accumulations, owed, name(slot)));
    // Streamed sums that no pass accumulates into stay zero, and are never sent.
    if (sum.over_replicas != (plan_.mesh().dp > 1 ? 1 : 0) && owed > 0) {
      complain(fmt::format("finds a sum reduced {} times", sum.over_replicas));
    }
    if (sum.over_groups != sum.over_replicas && owed > 0)
      complain(
          fmt::format("finds {} summed over the groups {} times", name(slot), sum.over_groups));
    if (sum.over_tp_ranks !=
        (plan_.placement.splits_grains(*users_[slot.parameter].begin()) ? 1 : 0)) {
      complain(
          fmt::format("finds {} summed over the TP ranks {} times", name(slot), sum.over_tp_ranks));
    }
    if (sum.over_stages != (spans_stages(slot.parameter) ? 1 : 0)) {
      complain(
          fmt::format("finds {} summed over the stages {} times", name(slot), sum.over_stages));
    }
  }

  bool spans_stages(int parameter) const {
    if (plan_.network->parameters[parameter].uses == 1) return false;
    int holders = 0;
    for (int stage = 0; stage < plan_.mesh().pp; ++stage) {
      holders += plan_.state({0, 0, stage}).weights.find(parameter, 0) != nullptr ? 1 : 0;
    }
    return holders > 1;
  }

  const Plan& plan_;
  const Graph& graph_;
  const RankState& state_;
  Coordinates at_;
  const IssuedInstruction* issued_ = nullptr;
  std::vector<std::set<int>> users_ = users_of(*plan_.network);
  std::map<const Slot*, int> owed_;                        ///< accumulations
  std::map<std::pair<int, int64_t>, OwnedRun> unapplied_;  ///< by where their masters lie
  IntervalMap<Sum> sums_;
};

}  // namespace

void check_sums(const Plan& plan, const Program& program, const Coordinates& at) {
  if (!program.batch.training) return;
  SumTracker tracker(plan, program, at);
  for_each_instruction(plan, program.rank_program(at),
                       [&](const IssuedInstruction& issued) { tracker.follow(issued); });
  tracker.finish();
}

}  // namespace isotrain
