#pragma once

#include "backend/backend.h"
#include "backend/open_backend.h"
#include "comm/transport.h"
#include "compiler/target.h"
#include "config/layout.h"
#include "train/run.h"

namespace isotrain {

/// A process's device, and what it plans for.
struct RankDevice : OpenedBackend {
  Target target;
};

/// Collective: the start of a run or a session. From here on its timeout holds.
RankDevice open_device(const char* program, const RunSettings& settings, Precision precision,
                       Transport& transport);

/// Collective: what this process plans for. GPUs all count on what the fullest has free for a rank.
Target target_of(Backend& backend, Transport& transport);

/// The layout over all ranks. Each plans for its own device, so where those differ in kind, this
/// also settles what would make their messages differ.
Layout layout_for(const Target& target, Layout layout, int ranks);

}  // namespace isotrain
