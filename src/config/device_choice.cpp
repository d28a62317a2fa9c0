#include "config/device_choice.h"

#include "config/cli/option.h"

namespace isotrain {

Option device_option(DeviceChoice& device) {
  return option("device", device, one_of<DeviceChoice>({"auto", "cpu", "cuda"}), "(auto)");
}

Option transport_option(TransportChoice& transport) {
  return option("transport", transport, one_of<TransportChoice>({"auto", "nccl", "mpi", "staged"}),
                "between GPUs; staged is MPI through pinned memory (auto)");
}

}  // namespace isotrain
