#pragma once

#include <sys/types.h>

#include <functional>
#include <future>

#include "tests/harness/binaries.h"

namespace isotrain {

/// Polls until `condition` holds. False after a minute.
bool eventually(const std::function<bool()>& condition);

/// Runs of the real binaries to which something happens.
class Interrupted : public Binaries {
 protected:
  /// Whether two folders have complete logs with the same results.
  testing::AssertionResult same_logs(const std::string& first, const std::string& second) const;

  /// The command that runs these lines of shell, with the binaries on its PATH.
  std::string shell(const std::string& lines) const;

  /// The command that starts `command` in the background, runs `then` once there is a log in
  /// `folder`, and waits for it.
  std::string meanwhile(const std::string& command, const std::string& folder,
                        const std::string& then) const;

  struct Ranks {
    std::vector<pid_t> pids;
    std::future<Outcome> outcome;
  };

  /// Starts a command under mpirun. Its ranks are held back until `prepare` has seen their ids.
  Ranks launch(int ranks, const std::string& command,
               const std::function<void(const std::vector<pid_t>&)>& prepare = {}) const;

  /// Whether all of them end, or have ended.
  static bool all_end(const std::vector<pid_t>& pids);
};

}  // namespace isotrain
