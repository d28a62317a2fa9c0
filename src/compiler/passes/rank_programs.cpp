#include <algorithm>
#include <map>
#include <tuple>

#include "compiler/passes/passes.h"
#include "compiler/timeline.h"

namespace isotrain {

namespace {

using Pass = PipelineAction::Pass;

/// Writes the rank programs of one stage and TP rank, for training or for evaluation. Each function
/// is emitted once, and shared by all microbatches, replicas and programs that can use it.
class RankProgramWriter {
 public:
  RankProgramWriter(Emitter& emit, const UpdateRule& rule, const Program& first)
      : emit_(emit),
        plan_(emit.plan()),
        training_(first.batch.training),
        graph_(plan_.graph(first.batch)) {
    emit_step_start(emit, first.batch);
    start_ = emit.finish("start");
    training_ ? emit_update(emit, rule, first.batch.refresh)
              : emit_evaluation_end(emit, first.batch);
    end_ = emit.finish(training_ ? "update" : "end");
    for (const PipelineAction& action : first.schedule.orders[emit.at().stage]) {
      if (action.pass == Pass::WeightGradient) halved_.insert(action.chunk);
    }
  }

  /// A replica with fewer grains than the schedule has microbatches leaves the last ones empty.
  RankProgram write(const Program& program, std::span<const int> grains) {
    const std::map<PipelineAction, std::set<int>> closing = closing_buckets(program.schedule);
    RankProgram rank_program;
    rank_program.calls.push_back({start_});
    for (const ScheduleEntry& entry : program.entries[emit_.at().stage]) {
      const Range own =
          even_share(count_of(grains), program.schedule.microbatches, entry.action.microbatch);
      const std::vector<int> sizes(grains.begin() + own.begin, grains.begin() + own.end);
      for (const Pass pass : passes_of(entry)) {
        const auto closed = closing.find(entry.action);
        const bool closes = entry.kind == ScheduleEntry::Kind::Compute &&
                            pass != Pass::InputGradient && closed != closing.end();
        const int function = function_for({entry.kind, pass, entry.action.chunk, sizes,
                                           closes ? closed->second : std::set<int>{}});
        if (function >= 0)
          rank_program.calls.push_back({function, entry.action.microbatch, own.begin});
      }
    }
    rank_program.calls.push_back({end_});
    return rank_program;
  }

 private:
  struct FunctionKey {
    ScheduleEntry::Kind kind;
    Pass pass;
    int chunk;
    std::vector<int> grains;
    std::set<int> closing;

    bool operator<(const FunctionKey& other) const {
      return std::tie(kind, pass, chunk, grains, closing) <
             std::tie(other.kind, other.pass, other.chunk, other.grains, other.closing);
    }
  };

  /// A chunk that halves some backward actions halves them all.
  std::vector<Pass> passes_of(const ScheduleEntry& entry) const {
    const Pass pass = entry.action.pass;
    if (entry.kind != ScheduleEntry::Kind::Compute)
      return {pass == Pass::Forward ? pass : Pass::Backward};
    if (pass == Pass::Backward && halved_.contains(entry.action.chunk))
      return {Pass::InputGradient, Pass::WeightGradient};
    return {pass};
  }

  /// For each action, the buckets that no later action accumulates into, if a reduction of them is
  /// left for then.
  std::map<PipelineAction, std::set<int>> closing_buckets(const Schedule& schedule) const {
    const ParamStore& store = emit_.state().weights;
    std::map<PipelineAction, std::set<int>> closing;
    const bool is_left = store.sums.whole ? plan_.mesh().dp > 1 && !plan_.reduces_last()
                                          : has_groups(plan_.mesh(), store);
    if (!training_ || !is_left) return closing;
    std::set<int> seen_chunks;
    std::set<int> seen_buckets;
    const std::vector<PipelineAction>& order = schedule.orders[emit_.at().stage];
    for (size_t i = order.size(); i-- > 0;) {
      if (!seen_chunks.insert(order[i].chunk).second) continue;
      for (const NodeRun& run :
           nodes_of(graph_, plan_.placement.blocks_of(graph_, order[i].chunk), Pass::Forward)) {
        for (const int bucket : buckets_touched(graph_, run, store, Role::Parameter)) {
          if (seen_buckets.insert(bucket).second) closing[order[i]].insert(bucket);
        }
      }
    }
    return closing;
  }

  Microbatch& microbatch(int chunk, const std::vector<int>& grains) {
    return microbatches_
        .try_emplace({chunk, grains}, emit_, graph_, chunk, grains, halved_.contains(chunk))
        .first->second;
  }

  int function_for(const FunctionKey& key) {
    if (key.grains.empty() && key.kind != ScheduleEntry::Kind::Compute) return -1;
    const auto [entry, is_new] = functions_.try_emplace(key);
    if (is_new) entry->second = emit_.finish(emit_function(key));
    return entry->second;
  }

  /// Returns the function's name.
  std::string emit_function(const FunctionKey& key) {
    Microbatch& own = microbatch(key.chunk, key.grains);
    const bool forward = key.pass == Pass::Forward;
    if (key.kind == ScheduleEntry::Kind::Arrive) {
      const int from = key.chunk + (forward ? -1 : 1);
      const bool local = from >= 0 && plan_.placement.stage_of_chunk[from] == emit_.at().stage;
      emit_arrival(own, forward, local ? &microbatch(from, key.grains) : nullptr);
      return forward ? "arrive" : "gradient_arrive";
    }
    if (key.kind == ScheduleEntry::Kind::Depart) {
      emit_departure(own, forward);
      if (!training_ && plan_.returns_logits) emit_logit_download(own);
      return forward ? "depart" : "gradient_depart";
    }
    emit_pass(own, key.pass, key.closing);
    if (!training_) return "evaluate";
    return std::array{"forward", "backward", "input_gradient", "weight_gradient"}.at(
        static_cast<size_t>(key.pass));
  }

  Emitter& emit_;
  const Plan& plan_;
  bool training_;
  const Graph& graph_;
  int start_;
  int end_;
  std::set<int> halved_;
  std::map<std::pair<int, std::vector<int>>, Microbatch> microbatches_;
  std::map<FunctionKey, int> functions_;
};

}  // namespace

void write_rank_programs(Plan& plan, Emitter& emit, const UpdateRule& rule, const Coordinates& at) {
  std::map<std::pair<const Graph*, bool>, RankProgramWriter> writers;
  for (Program& program : plan.programs) {
    RankProgramWriter& writer =
        writers
            .try_emplace({&plan.graph(program.batch), program.batch.averaged}, emit, rule, program)
            .first->second;
    for (int replica_class = 0; replica_class < program.folded.dp; ++replica_class) {
      const int dp_rank = program.first_replica_of_class[replica_class];
      program.rank_programs[program.folded.rank({replica_class, at.tp_rank, at.stage})] =
          writer.write(program, plan.grains(program.batch, dp_rank));
    }
  }
}

}  // namespace isotrain
