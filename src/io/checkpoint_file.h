#pragma once

#include "base/errors.h"
#include "io/log.h"
#include "io/run_files.h"

namespace isotrain {

// What can be read of a checkpoint without a model.

inline constexpr int64_t kCheckpointFormatVersion = 1;
inline constexpr const char* kCheckpointLogGroup = "/log";
inline constexpr const char* kCheckpointRemedy =
    "restore it, or start anew with --overwrite in place of --resume";

/// A file from a later version, which is not to be taken for a damaged one.
class NewerFormat : public InputError {
 public:
  using InputError::InputError;
};

/// Whether a file can be read and holds a checkpoint.
bool is_checkpoint(const Path& path);
bool is_log(const Path& path);

/// Reads all of the file, and refuses it if any byte has changed. That comes before any other use.
void require_intact_checkpoint(const Path& path);

/// The log that a checkpoint holds, and so its job and its environment.
Log read_checkpoint_log(const Path& path);

}  // namespace isotrain
