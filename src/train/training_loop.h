#pragma once

#include "train/run_directory.h"
#include "train/trainer.h"

namespace isotrain {

enum class RunEnd : uint8_t { Finished, StoppedAsPlanned, Signalled };

/// Collective: takes the steps and evaluations that are left, with the logs and checkpoints that
/// fall between them. The last of those are left to the caller.
RunEnd train(const ResolvedJob& work, const RunSettings& settings, Trainer& trainer,
             RunDirectory& directory, Progress& progress);

}  // namespace isotrain
