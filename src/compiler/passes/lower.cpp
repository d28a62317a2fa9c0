#include <algorithm>
#include <optional>

#include "base/errors.h"
#include "compiler/passes/passes.h"
#include "ir/optim/thor.h"

namespace isotrain {

namespace {

constexpr int kMostGrainsPerReplica = 1 << 14;

/// One for each grain, which needs the least memory, or for a grain on each thread and on each TP
/// rank that splits them. But streamed state moves for every microbatch, so there each takes grains
/// until its activations are a quarter of the gradient sums' size.
int usual_microbatches(const Plan& plan, const Batch& batch, int grains) {
  const int tp_ranks = plan.placement.splits_grains() ? plan.mesh().tp : 1;
  const auto most = static_cast<int>(ceil_div(grains, tp_ranks * plan.threads()));
  if (!streams_sums(plan.layout, plan.mesh())) return most;
  int64_t grain_bytes = 1;
  for (const Value& value : plan.network->evaluation.values) {
    for (int slice = 0; value.role == Role::Activation && slice < count_of(value.tiles); ++slice) {
      grain_bytes += value.tile(slice, batch.grains[0]).bytes();
    }
  }
  const int64_t together = std::max<int64_t>(2 * plan.network->trained_weights() / grain_bytes, 1);
  const int to_fill_pipeline = 4 * (plan.mesh().pp - 1);
  return std::min(most, std::max(static_cast<int>(ceil_div(grains, together)), to_fill_pipeline));
}

Schedule choose_schedule(const Plan& plan, const Batch& batch,
                         const std::optional<Schedule>& given) {
  const int grains = count_of(plan.grains(batch, 0));
  if (grains > kMostGrainsPerReplica) {
    refuse("a replica would have {} grains a step, and the limit is {}; raise --grain or --dp",
           grains, kMostGrainsPerReplica);
  }
  if (given && batch.training) return *given;
  const int microbatches =
      std::min(plan.layout.microbatches.value_or(usual_microbatches(plan, batch, grains)), grains);
  const std::vector<int>& stages = plan.placement.stage_of_chunk;
  return batch.training ? built_in_schedule(plan.layout.schedule.kind, stages, microbatches)
                        : evaluation_schedule(stages, microbatches);
}

Program fold_replicas(const Plan& plan, const Batch& batch, const Schedule& schedule) {
  Program program{batch,       schedule, order_transfers(schedule, plan.receives_early()), {}, {},
                  plan.mesh(), {}};
  for (int dp_rank = 0; dp_rank < plan.mesh().dp; ++dp_rank) {
    if (dp_rank == 0 ||
        !std::ranges::equal(plan.grains(batch, dp_rank), plan.grains(batch, dp_rank - 1))) {
      program.first_replica_of_class.push_back(dp_rank);
    }
    program.class_of_replica.push_back(count_of(program.first_replica_of_class) - 1);
  }
  program.folded.dp = count_of(program.first_replica_of_class);
  program.rank_programs.resize(program.folded.ranks());
  return program;
}

Plan lower(std::shared_ptr<const Network> network, const Job& job, const Layout& layout,
           const std::vector<Batch>& batches, DeviceKind device, bool joins_slices) {
  network = with_recomputation(std::move(network), layout.recompute);
  const UpdateRule rule = UpdateRule::of(job);
  if (rule.preconditions()) {
    const auto extended = std::make_shared<Network>(*network);
    extended->refresh = with_factors(*network);
    network = extended;
  }
  std::optional<Schedule> given;
  if (layout.schedule.kind == PipelineSchedule::Kind::File) given = read_schedule(layout);
  Placement placement =
      place(*network, layout, given ? given->stage_of_chunk : looped_chunks(layout),
            batches.at(0).grains.at(0));
  Plan plan{std::move(network), layout, device, std::move(placement), joins_slices};
  for (const Batch& batch : batches) {
    plan.programs.push_back(fold_replicas(plan, batch, choose_schedule(plan, batch, given)));
  }
  for (size_t i = 0; rule.preconditions() && i < batches.size(); ++i) {
    if (!batches[i].training) continue;
    Program refresh = plan.programs[i];
    refresh.batch.refresh = true;
    plan.programs.push_back(std::move(refresh));
  }

  Emitter emit(plan);
  for (int stage = 0; stage < layout.pp; ++stage) {
    for (int tp_rank = 0; tp_rank < layout.tp; ++tp_rank) {
      emit.move_to({0, tp_rank, stage});
      plan.states.push_back(shard_state(emit, job, emit.at()));
      write_rank_programs(plan, emit, rule, emit.at());
    }
  }
  assign_memory(plan);
  return plan;
}

}  // namespace

Plan make_plan(const std::shared_ptr<const Network>& network, const Job& job, const Layout& layout,
               const std::vector<Batch>& batches, DeviceKind device, bool joins_slices) {
  const auto plan_for = [&](const Layout& tried) {
    return lower(network, job, tried, batches, device, joins_slices);
  };
  Plan plan = plan_for(layout);
  require_under_cap(plan, plan_for);
  add_dependencies(plan);
  order_threads(plan);
  return plan;
}

}  // namespace isotrain
