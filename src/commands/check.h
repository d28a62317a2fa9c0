#pragma once

#include "commands/answer.h"
#include "tools/check/launch.h"
#include "train/run.h"

namespace isotrain {

/// All that iso-check can be asked.
struct CheckRequest {
  Job job;
  RunSettings settings;
  std::vector<std::string> logs;  ///< in place of a job
  std::vector<std::string> layouts;
  std::vector<std::string> strategies;
  std::optional<int> ranks;
  std::string cluster;
  bool no_predict = false;
  Launcher launcher;
  std::optional<double> rtol;
  bool rerun = false;
  std::string audit;
  bool json = false;
  std::string help;  ///< or the version, if nothing else is asked for

  Remarks warn = to_stderr("warning");
};

struct CheckAnswer : Answer {
  bool identical = false;
  int exit_status = 0;
};

CheckRequest read_check_request(Arguments arguments);
CheckAnswer answer(const CheckRequest& request);

/// Returns iso-check's exit status.
int check_command(Arguments arguments);

}  // namespace isotrain
