#include "base/errors.h"
#include "ir/optim/update_rule.h"
#include "sim/pytorch/eager.h"

namespace isotrain {

ForeignRules Eager::rules(const Layout& layout) const {
  if (!library) return {.reduces_last = false, .recomputes_whole_blocks = false};
  ForeignRules own = library->rules;
  if (library->uses_ddp && layout.zero == 0) own.reduces_last = false;
  return own;
}

bool needs_library(const Layout& layout, bool names_zero) {
  return layout.tp > 1 || layout.pp > 1 || (names_zero && (layout.zero == 1 || layout.zero == 2));
}

void adapt_to_eager(const Eager& eager, Job& job, Layout& layout, bool names_zero) {
  constexpr double kDdpBucketMib = 25;
  constexpr int kMicrobatchesOfStage = 8;
  if (!names_zero) layout.zero = 0;
  const auto require = [](bool holds, const char* remedy) {
    if (!holds) refuse("--framework pytorch predicts DDP, FSDP and Megatron-LM; {}", remedy);
  };
  require(layout.offload == Offload::None, "leave --offload out");
  require(!layout.split_grains.any() && !layout.replicate.any(),
          "leave --split-grains and --replicate out");
  require(std::has_single_bit(static_cast<unsigned>(layout.tp)), "use a power of two for --tp");
  require(!UpdateRule::of(job).preconditions(), "PyTorch has no THOR, so use another --opt");
  const bool has_ddp = layout.zero == 0 && !eager.rules(layout).reduces_last;
  if (!layout.bucket_mb) layout.bucket_mb = has_ddp ? kDdpBucketMib : kLargestBucketMib;
  const auto of_replica = static_cast<int>(ceil_div(job.batch_size, layout.dp.value_or(1)));
  const int usual = layout.pp > 1 ? std::min(of_replica, kMicrobatchesOfStage * layout.pp) : 1;
  layout.microbatches = layout.microbatches.value_or(job.seq_len ? of_replica : usual);
  job.grain = static_cast<int>(ceil_div(of_replica, *layout.microbatches));
  job.max_tp = layout.tp;
  job.sums = Sums::Float;
}

int sequence_shards(const Plan& plan) { return plan.layout.shard_activations ? plan.mesh().tp : 1; }

}  // namespace isotrain
