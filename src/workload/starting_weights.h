#pragma once

#include "workload/resolved_job.h"

namespace isotrain {

/// What something that was published or saved says of a model, and where it says so.
struct Description {
  ModelSpec spec;
  std::string source;
};

/// Finds and opens the weights of --init, or else those in the folder of --model. Returns what the
/// former say of themselves: in the config.json beside them, or in a checkpoint's job.
std::optional<Description> open_starting_weights(ResolvedJob& work);

}  // namespace isotrain
