#pragma once

#include <algorithm>

#include "base/integers.h"

namespace isotrain {

/// Decides when the log is written. That rewrites all of it, so a longer one is written less often,
/// and a step's share of the cost has a bound however long the run is.
class LogPace {
 public:
  /// That bound, in steps' entries written for each step taken.
  static constexpr int64_t kEntriesPerStep = 250;

  bool due(int64_t steps, double now_seconds) const {
    return now_seconds >= next_seconds_ && steps <= kEntriesPerStep * (steps - written_steps_);
  }

  void wrote(int64_t steps, double began_seconds, double ended_seconds) {
    written_steps_ = steps;
    next_seconds_ = ended_seconds + std::max(kShortestPauseSeconds,
                                             kPausePerWrite * (ended_seconds - began_seconds));
  }

 private:
  static constexpr double kShortestPauseSeconds = 10;
  static constexpr double kPausePerWrite = 100;  ///< for a slow disk

  int64_t written_steps_ = 0;
  double next_seconds_ = 0;
};

}  // namespace isotrain
