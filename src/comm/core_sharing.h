#pragma once

#include "comm/transport.h"

namespace isotrain {

/// Collective. Where several ranks share each of a host's cores evenly, it keeps this thread to one
/// core, if it `may`. Left alone, the system often spreads them unevenly for a whole run, since it
/// sees no idle core.
void share_cores_evenly(Transport& transport, bool may);

}  // namespace isotrain
