#pragma once

#include <map>

#include "tools/report/html.h"

namespace isotrain {

/// What the first rank of each pipeline stage does during one step.
class Timeline {
 public:
  /// The stream and the body are named as in a trace.
  void add(int64_t stage, std::string_view stream, std::string_view body, int64_t microbatch,
           double begin_seconds, double end_seconds);

  int64_t stages() const { return std::ssize(lanes_); }
  double seconds() const { return seconds_; }

  /// An SVG whose width stands for `seconds`, and whose size does not grow with the tasks.
  Html draw(double seconds) const;
  static Html key();

  struct Task {
    size_t kind = 0;
    int64_t microbatch = -1;
    double begin = 0;
    double end = 0;
  };

 private:
  struct Track {
    std::vector<Task> work, transfers;
  };

  std::map<int64_t, Track> lanes_;
  double seconds_ = 0;
};

}  // namespace isotrain
