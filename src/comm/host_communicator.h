#pragma once

#include "backend/communicator.h"
#include "comm/transport.h"

namespace isotrain {

/// The host hands each message to the transport once the device has caught up with it. Where the
/// transport cannot reach device memory, or `always_stage` is set, it goes through pinned memory.
std::unique_ptr<Communicator> open_host_communicator(const Plan& plan, int rank, Backend& backend,
                                                     Transport& transport, bool always_stage);

}  // namespace isotrain
