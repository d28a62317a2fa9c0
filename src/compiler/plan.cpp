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

std::span<const int> Plan::grains(const Batch& batch, int replica) const {
  const Range own = placement.grains(replica, count_of(batch.grains));
  return std::span(batch.grains).subspan(own.begin, own.size());
}

MemoryUse Plan::memory(const Coordinates& at) const {
  const RankState& rank = state(at);
  MemoryUse use;
  const auto on_device = [](const BlockArray& array) {
    return array.on_host ? 0 : array.operand.bytes;
  };
  use.weights = on_device(rank.weights.values) + on_device(rank.statistics.values);
  use.gradients = on_device(rank.weights.sums) + on_device(rank.statistics.sums);
  use.optimizer = rank.device_bytes - use.weights - use.gradients;
  use.host = rank.host_bytes;
  for (const Program& each : programs) {
    const Script& script = each.script(at);
    use.host = std::max(use.host, rank.host_bytes + 2 * script.host_frame_bytes);
    if (script.frame_bytes + script.scratch_bytes > use.activations + use.workspace) {
      use.activations = script.frame_bytes;
      use.workspace = script.scratch_bytes;
    }
  }
  return use;
}

MemoryUse Plan::largest_memory(int stage) const {
  MemoryUse largest;
  for (const Program& each : programs) {
    for (const int replica : each.first_replica_of_class) {
      for (int lane = 0; lane < mesh().tp; ++lane) {
        const MemoryUse use = memory({replica, lane, stage});
        if (use.device() > largest.device()) largest = use;
      }
    }
  }
  return largest;
}

}  // namespace isotrain
