#pragma once

#include "backend/backend.h"
#include "comm/transport.h"
#include "compiler/target.h"
#include "config/layout.h"

namespace isotrain {

/// Collective: what this process plans for. GPUs all count on what the fullest has free for a rank.
Target target_of(Backend& backend, Transport& transport);

/// The layout over all ranks. Each plans for its own device, so where those differ in kind, this
/// also settles what would make their messages differ.
Layout layout_for(const Target& target, Layout layout, int ranks);

}  // namespace isotrain
