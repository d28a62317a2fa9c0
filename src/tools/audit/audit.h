#pragma once

#include "tools/check/compare.h"
#include "train/run.h"

namespace isotrain {

struct AuditRequest {
  Path folder;
  std::optional<int64_t> steps;  ///< otherwise all that the log has after the start
  /// The layout of the audit, whose ranks run in one process. The default is one rank.
  std::optional<Layout> layout;
  Job moved;  ///< where the data and the starting weights lie now, if not where the log says
  RunSettings settings;
};

struct Audit {
  std::string start;  ///< the checkpoint's file, or empty for the starting weights
  int64_t first_step = 0, last_step = 0;  ///< that were repeated, counted from 1; 0 if none was
  int64_t logged_steps = 0;
  std::string device;
  Comparison comparison;

  std::string text() const;
  std::string json() const;
};

/// Repeats steps of a run from its older checkpoint, or from its start if no checkpoint comes
/// before its last step, and compares them with its log. It changes nothing in the run's folder.
/// Refuses a run whose bits this machine cannot be expected to give.
Audit audit(const AuditRequest& request);

}  // namespace isotrain
