#pragma once

#include "exec/learner.h"
#include "isotrain/error.h"

namespace isotrain {

inline constexpr int64_t kCheckpointFormatVersion = 1;
inline constexpr const char* kCheckpointFile = "checkpoint.h5";
inline constexpr const char* kPreviousCheckpointFile = "checkpoint.previous.h5";

/// A file from a later version, which is not to be taken for a damaged one.
class NewerFormat : public InputError {
 public:
  using InputError::InputError;
};

/// Collective: the root writes all of a run's state, as logical tensors and one at a time, into a
/// file that is then whole. A failure is a SharedFailure.
void write_checkpoint(const Path& path, Learner& learner);

/// Reads all of the file, and refuses it if any byte has changed. That comes before the next two.
void require_intact_checkpoint(const Path& path);

/// The log that a checkpoint holds, and so its job and its environment.
Log read_checkpoint_log(const Path& path);

/// Gives the local ranks a checkpoint's state, whatever layout wrote it. Each process reads what it
/// needs. The job must be the checkpoint's.
void load_checkpoint(const Path& path, Learner& learner);

}  // namespace isotrain
