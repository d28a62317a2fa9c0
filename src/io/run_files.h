#pragma once

#include "base/files.h"

namespace isotrain {

// The files of a run's folder.
inline constexpr const char* kLogFile = "log.h5";
inline constexpr const char* kCheckpointFile = "checkpoint.h5";
inline constexpr const char* kPreviousCheckpointFile = "checkpoint.previous.h5";
// iso-check leaves these beside the log of a run that it launches.
inline constexpr const char* kOutputFile = "output.txt";
inline constexpr const char* kTraceFile = "trace.json";

/// A log, which users may also name by its folder.
inline Path log_in(const Path& given) { return is_folder(given) ? given / kLogFile : given; }

}  // namespace isotrain
