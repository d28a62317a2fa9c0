#pragma once

#include "io/checkpoint_file.h"
#include "isotrain/error.h"
#include "train/train_engine.h"

namespace isotrain {

/// Collective: the root writes all of a run's state, as logical tensors and one at a time, into a
/// file that is then whole. A failure is a SharedFailure.
void write_checkpoint(const Path& path, TrainEngine& engine);

/// A session that has been given a state has logged only its own steps.
enum class LogExtent : bool { AllSteps, Any };

/// Collective: gives the local ranks a checkpoint's state, whatever layout wrote it. The job must
/// be the checkpoint's. One that is not as it was written is a SharedFailure.
void load_checkpoint(const Path& path, TrainEngine& engine, LogExtent extent = LogExtent::AllSteps);

}  // namespace isotrain
