#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "compiler/passes/passes.h"
#include "ir/map_fusion.h"
#include "ir/optim/thor.h"

namespace isotrain {

namespace {

constexpr int kMostGrainsPerReplica = 1 << 14;

/// Beyond this a GPU gains nothing, and a pass would be too long for a CUDA graph.
constexpr int kMostGrainsOnGpu = 256;
/// The rest is for the graphs, and for what NCCL and the libraries take once they are used.
constexpr double kShareOfFreeMemory = 0.9;

int64_t activation_bytes(const Network& network, int samples) {
  int64_t bytes = 1;
  for (const Value& value : network.evaluation.values) {
    for (int slice = 0; value.role == Role::Activation && slice < count_of(value.tiles); ++slice)
      bytes += value.tile(slice, samples).bytes();
  }
  return bytes;
}

/// How many grains give a product enough rows to pay for fetching its weight and its sums from
/// memory.
int64_t grains_for_enough_rows(const Network& network, int samples) {
  constexpr int64_t kWeightsInCache = 1 << 22;
  constexpr double kEnoughRows = 512;
  const auto weights = static_cast<double>(network.weights());
  double uses = 1;
  for (const Parameter& each : network.parameters)
    uses += static_cast<double>(each.shape.elements()) *
            static_cast<double>(std::max<int64_t>(each.positions, 1) * samples);
  return weights < kWeightsInCache
             ? 1
             : std::max<int64_t>(static_cast<int64_t>(kEnoughRows * weights / uses), 1);
}

/// A CPU takes a grain at a time, which then stays in its caches, or one for each thread and for
/// each TP rank that splits them. Outside a pipeline it takes more if they have few rows. And
/// streamed state moves for every microbatch, so there each takes grains until its activations are
/// a quarter of the gradient sums' size. A GPU takes `grains_at_once`. Either leaves a pipeline
/// enough microbatches to keep its bubble small.
int usual_microbatches(const Plan& plan, const Batch& batch, std::optional<int> grains_at_once) {
  const int grains = count_of(plan.grains(batch, 0));
  const Mesh& mesh = plan.mesh();
  const int tp_ranks = plan.placement.splits_grains() ? mesh.tp : 1;
  const auto most = static_cast<int>(ceil_div(grains, tp_ranks * plan.threads()));
  const bool streams = streams_sums(plan.layout, mesh);
  if (!grains_at_once && !streams) {
    const int64_t enough =
        mesh.pp == 1 ? grains_for_enough_rows(*plan.network, batch.grains[0]) : 1;
    return std::min(most, static_cast<int>(ceil_div(grains, enough)));
  }
  const int64_t together =
      grains_at_once ? *grains_at_once
                     : std::max<int64_t>(2 * plan.network->trained_weights() /
                                             activation_bytes(*plan.network, batch.grains[0]),
                                         1);
  const int to_fill_pipeline = streams || mesh.pp == 1 ? 4 * (mesh.pp - 1) : 8 * mesh.pp;
  return std::min(most, std::max(static_cast<int>(ceil_div(grains, together)), to_fill_pipeline));
}

Schedule choose_schedule(const Plan& plan, const Batch& batch, const std::optional<Schedule>& given,
                         std::optional<int> grains_at_once) {
  const int grains = count_of(plan.grains(batch, 0));
  if (grains > kMostGrainsPerReplica) {
    refuse("a replica would have {} grains a step, and the limit is {}; raise --grain or --dp",
           grains, kMostGrainsPerReplica);
  }
  if (given && batch.training) return *given;
  const int microbatches = std::min(
      plan.layout.microbatches.value_or(usual_microbatches(plan, batch, grains_at_once)), grains);
  const std::vector<int>& stages = plan.placement.stage_of_chunk;
  return batch.training ? built_in_schedule(plan.layout.schedule.kind, stages, microbatches)
                        : evaluation_schedule(stages, microbatches);
}

std::set<int> early_cuts(const Plan& plan, const Batch& batch) {
  std::set<int> cuts;
  for (int chunk = 1; plan.receives_early() && chunk < plan.placement.chunks(); ++chunk) {
    if (plan.placement.blocks_of(plan.graph(batch), chunk).front().inputs.size() <= 1)
      cuts.insert(chunk);
  }
  return cuts;
}

Program fold_replicas(const Plan& plan, const Batch& batch, const Schedule& schedule) {
  Program program{batch,       schedule, order_transfers(schedule, early_cuts(plan, batch)), {}, {},
                  plan.mesh(), {}};
  for (int dp_rank = 0; dp_rank < plan.mesh().dp; ++dp_rank) {
    if (dp_rank == 0 ||
        !std::ranges::equal(plan.grains(batch, dp_rank), plan.grains(batch, dp_rank - 1))) {
      program.first_replica_of_class.push_back(dp_rank);
    }
    program.class_of_replica.push_back(count_of(program.first_replica_of_class) - 1);
  }
  program.folded.shard_group = 0;
  program.folded.tp = plan.planned_tp();
  program.folded.dp = count_of(program.first_replica_of_class);
  program.rank_programs.resize(program.folded.ranks());
  return program;
}

/// Its memory is still to be assigned.
Plan lower(std::shared_ptr<const Network> network, const Job& job, const Layout& layout,
           const std::vector<Batch>& batches, const Target& target,
           std::optional<int> grains_at_once) {
  network = with_norm_activations(std::move(network), target.device);
  if (target.device == DeviceKind::Cuda) network = with_relu_masks(*network);
  network = with_fused_maps(with_recomputation(std::move(network), layout, target.foreign));
  const UpdateRule rule = UpdateRule::of(job);
  if (rule.preconditions()) {
    const auto extended = std::make_shared<Network>(*network);
    extended->refresh = with_factors(*network);
    network = extended;
  }
  std::optional<Schedule> given;
  if (layout.schedule.kind == PipelineSchedule::Kind::File) given = read_schedule(layout);
  Placement placement =
      place(*network, layout, given ? given->stage_of_chunk : stages_of_chunks(layout),
            batches.at(0).grains.at(0), target.foreign && target.foreign->cuts_evenly);
  Plan plan{std::move(network),  layout,         target.device, std::move(placement),
            target.joins_slices, target.foreign, !job.seq_len};
  for (const Batch& batch : batches) {
    plan.programs.push_back(
        fold_replicas(plan, batch, choose_schedule(plan, batch, given, grains_at_once)));
  }
  for (size_t i = 0; rule.preconditions() && i < batches.size(); ++i) {
    if (!batches[i].training) continue;
    Program refresh = plan.programs[i];
    refresh.batch.refresh = true;
    plan.programs.push_back(std::move(refresh));
  }

  for (size_t i = 0; rule.average_decay > 0 && i < batches.size(); ++i) {
    if (batches[i].training) continue;
    Program averaged = plan.programs[i];
    averaged.batch.averaged = true;
    plan.programs.push_back(std::move(averaged));
  }

  Emitter emit(plan);
  for (int stage = 0; stage < layout.pp; ++stage) {
    for (int tp_rank = 0; tp_rank < plan.planned_tp(); ++tp_rank) {
      emit.move_to({0, tp_rank, stage});
      plan.states.push_back(shard_state(emit, job, emit.at()));
      write_rank_programs(plan, emit, rule, emit.at());
    }
  }
  return plan;
}

/// Of the fullest microbatch whose size the layout leaves open.
int open_grains(const Plan& plan) {
  int64_t most = 1;
  for (const Program& program : plan.programs) {
    if (plan.layout.microbatches || (program.batch.training && !plan.layout.schedule.file.empty()))
      continue;
    most = std::max(
        most, ceil_div(count_of(plan.grains(program.batch, 0)), program.schedule.microbatches));
  }
  return static_cast<int>(most);
}

/// Gives the kernels that run aside the memory to do so for longer, if that fits `room_bytes`.
MemoryUse assign_gpu_memory(Plan& plan, int64_t room_bytes) {
  constexpr int kOverlappedKernels = 2;
  assign_memory(plan, kOverlappedKernels);
  if (const MemoryUse use = plan.fullest_stage().second; use.device() <= room_bytes) return use;
  assign_memory(plan, 0);
  return plan.fullest_stage().second;
}

/// The plan with the largest microbatches that fit `room_bytes`, or else with the smallest.
template <class Lower>
Plan fill_gpu(int64_t room_bytes, Lower lower_with) {
  int64_t bytes_before = std::numeric_limits<int64_t>::max();
  for (int grains = kMostGrainsOnGpu;;) {
    Plan plan = lower_with(grains);
    const MemoryUse use = assign_gpu_memory(plan, room_bytes);
    grains = std::min(grains, open_grains(plan));
    if (use.device() <= room_bytes || grains == 1) return plan;
    const int64_t growing = use.activations + use.workspace;
    const int64_t fitting = grains * (room_bytes - use.device() + growing) / growing;
    const bool shrinks = std::exchange(bytes_before, use.device()) > use.device();
    grains = shrinks ? static_cast<int>(std::clamp<int64_t>(fitting, 1, grains - 1)) : 1;
  }
}

}  // namespace

Plan make_plan(const std::shared_ptr<const Network>& network, const Job& job, const Layout& layout,
               const std::vector<Batch>& batches, const Target& target) {
  const auto plan_for = [&](const Layout& tried) {
    const auto lower_with = [&](std::optional<int> grains_at_once) {
      return lower(network, job, tried, batches, target, grains_at_once);
    };
    if (target.device == DeviceKind::Cpu || target.mixed || target.foreign) {
      Plan plan = lower_with(std::nullopt);
      assign_memory(plan, 0);
      return plan;
    }
    int64_t room_bytes =
        tried.mem_cap.value_or(target.cap_bytes.value_or(std::numeric_limits<int64_t>::max()));
    if (target.free_bytes > 0)
      room_bytes = std::min(
          room_bytes,
          static_cast<int64_t>(kShareOfFreeMemory * static_cast<double>(target.free_bytes)));
    return fill_gpu(room_bytes, lower_with);
  };
  Plan plan = plan_for(layout);
  require_under_cap(plan, plan_for);
  add_dependencies(plan);
  order_threads(plan);
  return plan;
}

}  // namespace isotrain
