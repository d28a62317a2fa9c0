#include "train/planning.h"

#include <map>
#include <set>

#include "base/errors.h"
#include "comm/agreement.h"
#include "comm/timeout.h"
#include "compiler/state.h"
#include "config/engines_file.h"

namespace isotrain {

Target target_of(Backend& backend, Transport& transport) {
  const bool on_gpu = backend.kind() == DeviceKind::Cuda;
  const std::vector<std::string> devices =
      transport.all_gather(on_gpu ? "gpu " + backend.identity() : "");
  // By now all runtimes have started.
  const int64_t free_bytes = on_gpu ? backend.memory_bytes() - backend.measured_peak_bytes() : 0;
  const std::vector<std::string> frees = transport.all_gather(std::to_string(free_bytes));

  Target target(backend.kind());
  std::map<std::string, int> sharers;
  for (const std::string& device : devices) sharers[device] += transport.local_ranks().size();
  target.mixed = sharers.size() > 1 && sharers.contains("");
  std::set<int64_t> shares;
  for (size_t i = 0; i < devices.size(); ++i)
    shares.insert(std::stoll(frees[i]) / sharers[devices[i]]);
  target.free_bytes = *shares.begin();
  return target;
}

Layout layout_for(const Target& target, Layout layout, int ranks) {
  if (!target.mixed) return fit_to_ranks(layout, ranks);
  if (layout.threads > 1 && !layout.microbatches) {
    refuse(
        "--threads would give the CPU ranks other microbatches than the GPU ranks; add "
        "--microbatches");
  }
  layout.bucket_mb = layout.bucket_mb.value_or(usual_bucket_mib(DeviceKind::Cpu, 1));
  layout.overlap_p2p = layout.overlap_p2p || layout.pp > 1;
  // The two keep different values for the backward pass.
  layout.shard_activations = layout.shard_activations && layout.tp == 1;
  return fit_to_ranks(layout, ranks);
}

RankDevice open_device(const char* program, const RunSettings& settings, Precision precision,
                       Transport& transport) {
  enforce_timeout(transport, program, settings.timeout_seconds);
  OpenedBackend device;
  together(transport, [&] {
    device = open_backend(settings.device, settings.kernels, precision);
    if (!settings.engines_file.empty())
      device.backend->use_engines(read_engines(settings.engines_file));
  });
  const Target target = target_of(*device.backend, transport);
  return {std::move(device), target};
}

}  // namespace isotrain
