#pragma once

#include <csignal>
#include <utility>
#include <vector>

namespace isotrain {

/// While it lives, SIGTERM, SIGUSR1, SIGINT, SIGHUP and SIGPIPE only ask the process to stop. A
/// second SIGINT ends it. SIGINT and SIGHUP stay ignored if they are, as under nohup.
class StopSignals {
 public:
  /// Within another's program it takes only the first two, and gives them back.
  explicit StopSignals(bool as_guest = false);
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  /// Or this thread's `StopScope` asks for it.
  static bool received();

 private:
  bool as_guest_;
  std::vector<std::pair<int, struct sigaction>> borrowed_;
};

}  // namespace isotrain
