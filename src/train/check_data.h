#pragma once

#include "train/run.h"

namespace isotrain {

/// Collective: the processes share the decoding of every image that the job would read, and the
/// root lists the bad ones. If there are any, all throw a SharedFailure. It needs no model.
void check_data(const Job& job, const RunSettings& settings, Transport& transport);

}  // namespace isotrain
