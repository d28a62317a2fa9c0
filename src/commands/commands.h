#pragma once

#include <span>

#include "comm/transport.h"
#include "io/log.h"
#include "workload/resolved_job.h"

// What iso-sim, iso-train and iso-check do with a command line, for their mains and for the
// library.

namespace isotrain {

using Arguments = std::span<char* const>;

/// Where a command runs within another's program. It then keeps what it would have printed.
struct Guest {
  NetworkMaker defined = {};  ///< a model for iso-sim
  std::string text = {};
  std::string json = {};
  std::vector<std::string> warnings = {};
};

/// These return the exit status.
int simulate_command(Arguments arguments, Guest* guest = nullptr);
int check_command(Arguments arguments, Guest* guest = nullptr);

/// Collective. A guest that is a process by itself starts the ranks that its layout needs.
Log train_command(Arguments arguments, Transport& transport, Guest* guest = nullptr);

}  // namespace isotrain
