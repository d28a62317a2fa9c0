#include "train/memory_check.h"

#include <map>

#include "base/errors.h"
#include "base/text.h"
#include "comm/agreement.h"
#include "ir/optim/update_rule.h"

namespace isotrain {

int64_t least_state_bytes(const ResolvedJob& work) {
  const Job& job = work.job;

  const int for_training = (job.sums == Sums::Exact ? 8 : 4) +
                           4 * UpdateRule::of(job).state_tensors + (job.model_ema_decay ? 4 : 0);
  return 4 * work.network->weights() +
         work.network->trained_weights() * (work.steps > 0 ? for_training : 0);
}

void check_memory_for_model(const ResolvedJob& work, Backend& backend, const Transport& transport,
                            const MemoryPool& pool) {
  const int64_t share =
      least_state_bytes(work) / transport.ranks() * transport.local_ranks().size();
  const bool on_gpu = backend.kind() == DeviceKind::Cuda;
  const int64_t room = pool.bytes + (on_gpu ? backend.memory_bytes() : 0);
  if (share <= room) return;
  refuse(
      "the model has {} weights, so this process would need over {} in any layout, and {} has "
      "{}{}; choose a smaller model, or spread it over more machines (iso-sim --search says how)",
      work.network->weights(), format_bytes(share), pool.name, format_bytes(room),
      on_gpu ? " with one GPU" : "");
}

void check_memory_together(const Plan& plan, Range ranks, Transport& transport,
                           const MemoryPool& pool) {
  int64_t own_bytes = 0;
  for (int rank = ranks.begin; rank < ranks.end; ++rank) {
    const MemoryUse use = plan.memory(plan.mesh().coordinates(rank));
    own_bytes += use.host + (plan.device == DeviceKind::Cpu ? use.device() : 0);
  }
  struct Demand {
    int64_t bytes = 0;
    int64_t available_bytes = 0;
  };
  std::map<std::string, Demand> demands;
  for (const std::string& process :
       transport.all_gather(fmt::format("{}\n{}\n{}", own_bytes, pool.bytes, pool.name))) {
    const std::vector<std::string> fields = split(process, '\n');
    Demand& demand = demands[fields.at(2)];
    demand = {demand.bytes + std::stoll(fields[0]), std::stoll(fields[1])};
  }
  for (const auto& [name, demand] : demands) {
    if (demand.bytes <= demand.available_bytes) continue;
    throw SharedFailure(
        {kExitBadInput,
         fmt::format("the ranks on {} would need {}, and it has {}; lower --grain, raise "
                     "--microbatches, add --recompute all or --zero 3, or spread the ranks over "
                     "more machines",
                     name, format_bytes(demand.bytes), format_bytes(demand.available_bytes))});
  }
}

}  // namespace isotrain
