#include "compiler/plan.h"

#include <numeric>

#include "base/errors.h"

namespace isotrain {

int Batch::samples() const { return std::reduce(grains.begin(), grains.end()); }

Batch Batch::for_training(int samples, int grain) {
  Batch batch{true, std::vector<int>(ceil_div(samples, grain))};
  for (int i = 0; i < count_of(batch.grains); ++i) {
    batch.grains[i] = even_share(samples, count_of(batch.grains), i).size();
  }
  return batch;
}

Batch Batch::for_evaluation(int samples, int grain) {
  Batch batch{false, std::vector<int>(samples / grain, grain)};
  if (samples % grain != 0) batch.grains.push_back(samples % grain);
  return batch;
}

const Program& Plan::program(const Batch& batch) const {
  const auto found = std::ranges::find(programs, batch, &Program::batch);
  if (found == programs.end()) fail("the plan has no program for a batch of {}", batch.samples());
  return *found;
}

std::span<const int> Plan::grains(const Batch& batch, int dp_rank) const {
  const Range own = placement.grains(dp_rank, count_of(batch.grains));
  return std::span(batch.grains).subspan(own.begin, own.size());
}

MemoryUse Plan::memory(const Coordinates& at) const {
  const RankState& rank = state(at);
  MemoryUse use;
  const auto on_device = [](const PageArray& array) {
    return array.on_host ? 0 : array.operand.bytes;
  };
  for (const ParamStore* store : rank.parameter_stores()) use.weights += on_device(store->values);
  use.gradients = on_device(rank.weights.sums) + on_device(rank.statistics.sums);
  use.optimizer = rank.device_bytes - use.weights - use.gradients;
  use.host = rank.host_bytes;
  for (const Program& each : programs) {
    const RankProgram& rank_program = each.rank_program(at);
    use.host = std::max(use.host, rank.host_bytes + 2 * rank_program.host_frame_bytes);
    if (rank_program.frame_bytes + rank_program.scratch_bytes > use.activations + use.workspace) {
      use.activations = rank_program.frame_bytes;
      use.workspace = rank_program.scratch_bytes;
    }
  }
  return use;
}

MemoryUse Plan::largest_memory(int stage) const {
  MemoryUse largest;
  for (const Program& each : programs) {
    for (const int dp_rank : each.first_replica_of_class) {
      for (int tp_rank = 0; tp_rank < mesh().tp; ++tp_rank) {
        const MemoryUse use = memory({dp_rank, tp_rank, stage});
        if (use.device() > largest.device()) largest = use;
      }
    }
  }
  return largest;
}

std::pair<int, MemoryUse> Plan::fullest_stage() const {
  std::pair<int, MemoryUse> fullest;
  for (int stage = 0; stage < mesh().pp; ++stage) {
    const MemoryUse use = largest_memory(stage);
    if (use.device() > fullest.second.device()) fullest = {stage, use};
  }
  return fullest;
}

}  // namespace isotrain
