#pragma once

#include <cstdio>
#include <string>

#include "base/clock.h"
#include "io/log.h"

namespace isotrain {

/// Tells the user how a run is going: with a bar that is redrawn on a terminal, and with a plain
/// line now and then anywhere else.
class Progress {
 public:
  /// `out` may be null, for silence. `columns` is the terminal's width, or 0 if `out` is not one.
  /// Sequences of tokens have no accuracy.
  Progress(std::FILE* out, int columns, int64_t steps, bool of_tokens = false)
      : out_(out), columns_(columns), steps_(steps), of_tokens_(of_tokens) {}

  void say(const std::string& line);
  void warn(const std::string& message);

  /// Each reports on the last entry of the log.
  void stepped(const Log& log);
  void evaluated(const Log& log);

  /// Throughput and peak memory.
  void finished(const Log& log);

 private:
  void erase_bar();

  std::FILE* out_;
  int columns_;
  int64_t steps_;
  bool of_tokens_;
  Stopwatch since_shown_;
  bool bar_showing_ = false;
};

}  // namespace isotrain
