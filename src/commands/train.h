#pragma once

#include "comm/transport.h"
#include "commands/answer.h"
#include "io/log.h"

namespace isotrain {

/// Collective: what iso-train does with a command line. A process by itself that runs it
/// `in_library` starts the ranks that its layout needs, and iso-train does so if a flag asks for
/// it.
Log train_command(Arguments arguments, Transport& transport, bool in_library = false);

}  // namespace isotrain
