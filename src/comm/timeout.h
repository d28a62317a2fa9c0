#pragma once

#include "comm/transport.h"

namespace isotrain {

inline constexpr double kUsualTimeoutSeconds = 1800;

/// From now on, a process that waits this long for one thing says what that is, gives the others a
/// moment to do the same, and ends them all with `kExitFailed`. 0 waits for ever.
void enforce_timeout(Transport& transport, const char* program, double seconds);

/// Hold the result for as long as the process reads or writes a file.
[[nodiscard]] Watchdog::Wait wait_for_disk(Transport& transport, const std::string& file);

}  // namespace isotrain
