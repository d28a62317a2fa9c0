#include "config/device_choice.h"

#include "config/cli/option.h"

namespace isotrain {

Option device_option(DeviceChoice& device) {
  return option("device", device, one_of<DeviceChoice>({"auto", "cpu", "cuda"}),
                "the backend; auto takes a GPU if there is one (auto)")
      .with(kOnlyWhenRun);
}

Option kernels_option(KernelChoice& kernels) {
  return option("kernels", kernels, one_of<KernelChoice>({"auto", "portable", "vendor"}),
                "on a GPU: isotrain's own, with the CPU's bits, or cuDNN and cuBLASLt (portable in "
                "fp32)")
      .with(kOnlyWhenRun);
}

Option transport_option(TransportChoice& transport) {
  return option("transport", transport, one_of<TransportChoice>({"auto", "nccl", "mpi", "staged"}),
                "what carries messages between GPUs; staged is MPI through pinned memory (auto)")
      .with(kOnlyWhenRun);
}

}  // namespace isotrain
