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
  explicit Tracer(const RankProgram& rank_program) : rank_program_(&rank_program) {}

  /// Call the first in the order of issue, and the second in the order of each stream.
  void began(const IssuedInstruction& issued, Stream& stream);
  void ended(const IssuedInstruction& issued, Stream& stream);

  /// In place of both, for steps from `first` on that the device has stamped between each other.
  void timed_by(IssuedInstruction first, const std::vector<TimingEvent>& timing_events);

  /// In place of both, for a kernel that runs on some thread of the host.
  void time_itself(const IssuedInstruction& issued, KernelCall& call);

  /// Call it once all streams have drained.
  std::vector<Span> spans() const;

 private:
  struct alignas(64) Timed {
    const Launch* launch;
    Launch around = {};
    double begin = 0, end = 0;
  };

  struct Note {
    IssuedInstruction issued;
    TimingEvent begin, end;
  };

  const RankProgram* rank_program_;
  double origin_ = steady_seconds();
  std::vector<Note> notes_;
  std::deque<Timed> timed_;
  ByStream<std::deque<size_t>> unfinished_;
};

}  // namespace isotrain
