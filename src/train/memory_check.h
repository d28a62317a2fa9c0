#pragma once

#include "backend/backend.h"
#include "base/memory_pool.h"
#include "comm/transport.h"
#include "workload/resolved_job.h"

namespace isotrain {

/// What the weights, their gradient sums and the optimizer take on all ranks together, at least,
/// in any layout.
int64_t least_state_bytes(const ResolvedJob& work);

/// Refuses, before any time goes into a plan, a model of which no layout could hold this process's
/// share in the host's memory and the device's.
void check_memory_for_model(const ResolvedJob& work, Backend& backend, const Transport& transport,
                            const MemoryPool& pool = own_memory_pool());

/// Collective: each process names the ranks that it is about to allocate. Throws a SharedFailure if
/// those that share a pool would need more than it.
void check_memory_together(const Plan& plan, Range ranks, Transport& transport,
                           const MemoryPool& pool = own_memory_pool());

}  // namespace isotrain
