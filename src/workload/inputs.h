#pragma once

#include "workload/resolved_job.h"

namespace isotrain {

/// Opens a workload's weights and data, and settles in one place how an image becomes the model's
/// input and which output stands for which class. Each setting comes from the first of these that
/// has it: a flag, the description of --init, that of --model, the data, a default. The workload
/// gets its source, and a notice where sources disagree or the weights have none.
void settle_inputs(ResolvedJob& work);

}  // namespace isotrain
