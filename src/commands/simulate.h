#pragma once

#include <map>

#include "commands/answer.h"
#include "sim/study/goal.h"
#include "sim/study/study.h"
#include "train/run.h"

namespace isotrain {

/// All that iso-sim can be asked.
struct SimRequest {
  bool prints() const { return show_plan || show_schedule || show_model; }

  Question question;
  RunSettings settings;
  std::vector<std::string> sweeps;
  Goal goal;
  std::string csv;
  bool json = false;
  bool list_clusters = false;
  bool show_plan = false;
  bool show_schedule = false;
  bool show_model = false;
  bool replay = false;
  std::map<std::string, unsigned> given;  ///< the flags that were, with their `OptionTrait`s
  std::string help;                       ///< or the version, if nothing else is asked for

  Remarks warn = to_stderr("warning");
  Remarks warn_of_weights = warn;  ///< on which no prediction depends
  Remarks note = to_stderr("note");
};

struct SimAnswer : Answer {
  /// The layout with all its fields settled. A sweep has none.
  std::optional<Layout> layout = {};
  // Of a prediction.
  double step_seconds = 0;
  int64_t peak_bytes = 0;
  bool fits = false;
};

/// A model that is `defined` takes the place of --model and --data.
SimRequest read_sim_request(Arguments arguments, NetworkMaker defined = {});

/// Does all that is asked but the replay, and prints only what a --print flag asks for.
SimAnswer answer(const SimRequest& request);

/// Returns iso-sim's exit status.
int simulate_command(Arguments arguments);

}  // namespace isotrain
