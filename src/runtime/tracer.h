#pragma once

#include <deque>

#include "backend/backend.h"
#include "base/clock.h"
#include "compiler/trace.h"

namespace isotrain {

/// Notes when each instruction of one rank's step runs, without making the host wait for the
/// device.
class Tracer {
 public:
  explicit Tracer(const Script& script) : script_(&script) {}

  /// Call the first in the order of issue, and the second in the order of each stream.
  void began(const Step& step, Queue& queue);
  void ended(const Step& step, Queue& queue);

  /// In place of both, for steps from `first` on that the device has stamped between each other.
  void stamped(Step first, const std::vector<Stamp>& stamps);

  /// In place of both, for a kernel that runs on some thread of the host.
  void time_itself(const Step& step, KernelCall& call);

  /// Once all queues have drained.
  std::vector<Span> spans() const;

 private:
  struct Note {
    Step step;
    Stamp begin, end;
  };

  const Script* script_;
  double origin_ = steady_seconds();
  std::vector<Note> notes_;
  std::deque<Launch> timed_launches_;
  ByStream<std::deque<size_t>> unfinished_;
};

}  // namespace isotrain
