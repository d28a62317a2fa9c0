#pragma once

#include "comm/transport.h"

namespace isotrain {

/// Whether an MPI launcher started this process. One on its own need not pay for starting MPI.
bool launched_by_mpi();

/// Refuses a run whose launcher has started another number of tasks than the transport
/// joins. Each of them would otherwise train alone, and all into one folder.
void require_all_tasks(const Transport& transport);

}  // namespace isotrain
