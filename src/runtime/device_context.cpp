#include "runtime/device_context.h"

#include <set>

#include "backend/open_backend.h"
#include "comm/agreement.h"
#include "comm/host_communicator.h"

namespace isotrain {

DeviceContext::DeviceContext(const Plan& plan, Backend& backend, Transport& transport,
                             TransportChoice choice)
    : backend_(backend), transport_(transport) {
  transport.connect(plan.mesh());
  const std::vector<std::string> identities = transport.all_gather(backend.identity());
  const int devices = count_of(std::set(identities.begin(), identities.end()));
  const bool own_gpus = std::ranges::count(identities, "") == 0 && devices == transport.ranks();
  if (choice == TransportChoice::Nccl && !own_gpus) {
    throw SharedFailure(
        {kExitBadInput,
         "--transport nccl needs a GPU for each rank; leave it out, or start fewer ranks"});
  }
  if (own_gpus && devices > 1 &&
      (choice == TransportChoice::Auto || choice == TransportChoice::Nccl)) {
    const Watchdog::Wait wait(transport.watchdog(), [] { return "for NCCL to connect the ranks"; });
    reinterpret_cast<OpenNccl*>(cuda_plugin_function(kOpenNccl))(
        plan, transport.local_ranks().begin,
        [&](const std::string& own) { return transport.all_gather(own); },
        communicators_.emplace_back());
    wiring_ = "NCCL";
    return;
  }

  const bool always_stage = choice == TransportChoice::Staged;
  together(transport, [&] {
    for (int rank = transport.local_ranks().begin; rank < transport.local_ranks().end; ++rank) {
      communicators_.push_back(
          open_host_communicator(plan, rank, backend, transport, always_stage));
    }
  });
  if (transport.ranks() == 1 || (backend.identity().empty() && !always_stage)) return;
  wiring_ = !always_stage && transport.reaches_device({Action::Send}) ? "CUDA-aware MPI"
                                                                      : "pinned host memory";
}

}  // namespace isotrain
