#include "base/errors.h"
#include "ir/optim/update_rule.h"
#include "sim/pytorch/eager.h"

namespace isotrain {

void adapt_to_eager(Job& job, Layout& layout, bool names_zero) {
  constexpr double kDdpBucketMib = 25;
  if (!names_zero) layout.zero = 0;
  const auto require = [](bool holds, const char* remedy) {
    if (!holds) refuse("--framework pytorch predicts DDP and FSDP; {}", remedy);
  };
  require(layout.tp == 1 && layout.pp == 1, "leave --tp and --pp out");
  require(layout.offload == Offload::None, "leave --offload out");
  require(layout.zero == 0 || layout.zero == 3, "use --zero 0 for DDP, or --zero 3 for FSDP");
  require(!UpdateRule::of(job).preconditions(), "PyTorch has no THOR, so use another --opt");
  if (!layout.bucket_mb) layout.bucket_mb = layout.zero == 0 ? kDdpBucketMib : kLargestBucketMib;
  layout.microbatches = layout.microbatches.value_or(1);
  job.grain = static_cast<int>(
      ceil_div(job.batch_size, int64_t{layout.dp.value_or(1)} * *layout.microbatches));
  job.max_tp = 1;
  job.sums = Sums::Float;
}

}  // namespace isotrain
