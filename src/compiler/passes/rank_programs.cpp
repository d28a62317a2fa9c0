#include <algorithm>
#include <map>
#include <tuple>

#include "compiler/passes/passes.h"
#include "compiler/timeline.h"

namespace isotrain {

namespace {

using Pass = Turn::Pass;

/// Writes the scripts of one stage and lane, for training or for evaluation. Each body is emitted
/// once, and shared by all microbatches, replicas and programs that can use it.
class ScriptWriter {
 public:
  ScriptWriter(Emitter& emit, const UpdateRule& rule, const Program& first)
      : emit_(emit),
        plan_(emit.plan()),
        training_(first.batch.training),
        graph_(plan_.graph(first.batch)) {
    emit_step_start(emit, first.batch);
    start_ = emit.finish("start");
    training_ ? emit_update(emit, rule, first.batch.refresh) : emit_evaluation_end(emit);
    end_ = emit.finish(training_ ? "update" : "end");
    for (const Turn& turn : first.schedule.orders[emit.at().stage]) {
      if (turn.pass == Pass::WeightGradient) halved_.insert(turn.chunk);
    }
  }

  /// A replica with fewer grains than the schedule has microbatches leaves the last ones empty.
  Script write(const Program& program, std::span<const int> grains) {
    const std::map<Turn, std::set<int>> closing = closing_buckets(program.schedule);
    Script script;
    script.calls.push_back({start_});
    for (const Move& move : program.moves[emit_.at().stage]) {
      const Range own =
          even_share(count_of(grains), program.schedule.microbatches, move.turn.microbatch);
      const std::vector<int> sizes(grains.begin() + own.begin, grains.begin() + own.end);
      for (const Pass pass : passes_of(move)) {
        const auto closed = closing.find(move.turn);
        const bool closes = move.kind == Move::Kind::Compute && pass != Pass::InputGradient &&
                            closed != closing.end();
        const int body = body_for(
            {move.kind, pass, move.turn.chunk, sizes, closes ? closed->second : std::set<int>{}});
        if (body >= 0) script.calls.push_back({body, move.turn.microbatch, own.begin});
      }
    }
    script.calls.push_back({end_});
    return script;
  }

 private:
  struct BodyKey {
    Move::Kind kind;
    Pass pass;
    int chunk;
    std::vector<int> grains;
    std::set<int> closing;

    bool operator<(const BodyKey& other) const {
      return std::tie(kind, pass, chunk, grains, closing) <
             std::tie(other.kind, other.pass, other.chunk, other.grains, other.closing);
    }
  };

  /// A chunk that halves some backward turns halves them all.
  std::vector<Pass> passes_of(const Move& move) const {
    const Pass pass = move.turn.pass;
    if (move.kind != Move::Kind::Compute) return {pass == Pass::Forward ? pass : Pass::Backward};
    if (pass == Pass::Backward && halved_.contains(move.turn.chunk))
      return {Pass::InputGradient, Pass::WeightGradient};
    return {pass};
  }

  /// For each turn, the buckets of whole sums that no later turn deposits into.
  std::map<Turn, std::set<int>> closing_buckets(const Schedule& schedule) const {
    const Store& store = emit_.state().weights;
    std::map<Turn, std::set<int>> closing;
    if (!training_ || !store.sums.whole || plan_.mesh().dp == 1) return closing;
    std::set<int> seen_chunks;
    std::set<int> seen_buckets;
    const std::vector<Turn>& order = schedule.orders[emit_.at().stage];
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

  int body_for(const BodyKey& key) {
    if (key.grains.empty() && key.kind != Move::Kind::Compute) return -1;
    const auto [entry, is_new] = bodies_.try_emplace(key);
    if (is_new) entry->second = emit_.finish(emit_body(key));
    return entry->second;
  }

  /// Returns the body's name.
  std::string emit_body(const BodyKey& key) {
    Microbatch& own = microbatch(key.chunk, key.grains);
    const bool forward = key.pass == Pass::Forward;
    if (key.kind == Move::Kind::Arrive) {
      const int from = key.chunk + (forward ? -1 : 1);
      const bool local = from >= 0 && plan_.placement.stage_of_chunk[from] == emit_.at().stage;
      emit_arrival(own, forward, local ? &microbatch(from, key.grains) : nullptr);
      return forward ? "arrive" : "gradient_arrive";
    }
    if (key.kind == Move::Kind::Depart) {
      emit_departure(own, forward);
      if (!training_) emit_logit_download(own);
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
  std::map<BodyKey, int> bodies_;
};

}  // namespace

void write_scripts(Plan& plan, Emitter& emit, const UpdateRule& rule, const Coordinates& at) {
  std::map<const Graph*, ScriptWriter> writers;
  for (Program& program : plan.programs) {
    ScriptWriter& writer =
        writers.try_emplace(&plan.graph(program.batch), emit, rule, program).first->second;
    for (int replica_class = 0; replica_class < program.folded.dp; ++replica_class) {
      const int replica = program.first_replica_of_class[replica_class];
      program.scripts[program.folded.rank({replica_class, at.lane, at.stage})] =
          writer.write(program, plan.grains(program.batch, replica));
    }
  }
}

}  // namespace isotrain
