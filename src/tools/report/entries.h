#pragma once

#include "tools/check/compare.h"
#include "tools/report/prediction_summary.h"
#include "tools/report/read_sweep.h"

namespace isotrain {

/// A run, a prediction, a sweep or a trace, or those that belong together.
struct Entry {
  std::string name;
  Path source;
  std::optional<Log> log = {};
  std::string failure = {};  ///< of a launched run that has left no complete log
  std::optional<PredictionSummary> prediction = {};
  /// The outlook is for a usual preset, so it shows the plan and says nothing of the run's speed.
  bool prediction_is_generic = false;
  std::optional<Timeline> measured = {};
  std::string notice = {};  ///< of a file beside its log that was left out
  SweepSummary sweep = {};

  /// The entry of the first complete run of the same job, if that is another.
  std::optional<size_t> reference = {};
  Comparison comparison = {};
  std::string colour = "none";  ///< of its curves

  bool is_run() const { return log || !failure.empty(); }
};

/// Reads logs, predictions, sweeps, traces, folders that hold them, and folders of such folders.
std::vector<Entry> read_entries(const std::vector<std::string>& names);

/// Compares each complete run with the first of its job.
void compare_entries(std::vector<Entry>& entries, std::optional<double> rtol);

}  // namespace isotrain
