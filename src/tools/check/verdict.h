#pragma once

#include <optional>

#include "tools/check/compare.h"

namespace isotrain {

struct Expectation {
  double step_seconds = 0;
  int64_t peak_bytes = 0;
};

/// One row of the table.
struct CheckedRun {
  std::string name;
  Path log_path;
  std::optional<Log> log = {};  ///< nothing if the run failed
  Comparison comparison = {};   ///< with the first run; for a failed one, why it failed
  std::optional<Expectation> predicted = {};
  std::vector<std::string> tensors = {};  ///< what a rerun has found, in lines
};

/// Compares each run with the first.
void compare_runs(std::vector<CheckedRun>& runs, std::optional<double> rtol = {});

/// 0 if all agree, 3 if any failed, else 1.
int exit_status(const std::vector<CheckedRun>& runs);

std::string verdict_text(const std::vector<CheckedRun>& runs);
std::string verdict_json(const std::vector<CheckedRun>& runs);

bool all_identical(const std::vector<CheckedRun>& runs);

}  // namespace isotrain
