#pragma once

namespace isotrain {

/// While it lives, SIGTERM, SIGUSR1, SIGINT, SIGHUP and SIGPIPE only ask the process to stop. A
/// second SIGINT ends it. SIGINT and SIGHUP stay ignored if they are, as under nohup.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  static bool received();
};

}  // namespace isotrain
