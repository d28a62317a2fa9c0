#include "train/mixed_devices.h"

#include <set>

#include "base/errors.h"
#include "compiler/state.h"

namespace isotrain {

bool mixes_devices(Transport& transport, DeviceKind own) {
  const std::vector<std::string> all = transport.all_gather(own == DeviceKind::Cpu ? "cpu" : "gpu");
  return std::set(all.begin(), all.end()).size() > 1;
}

Layout for_mixed_devices(Layout layout) {
  if (layout.threads > 1 && !layout.microbatches) {
    refuse(
        "--threads would give the CPU ranks other microbatches than the GPU ranks; add "
        "--microbatches");
  }
  layout.bucket_mb = layout.bucket_mb.value_or(kCpuBucketMib);
  layout.overlap_p2p = layout.overlap_p2p || layout.pp > 1;
  return layout;
}

}  // namespace isotrain
