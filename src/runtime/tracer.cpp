#include "runtime/tracer.h"

#include "base/clock.h"

namespace isotrain {

namespace {

struct Later {
  double operator()(double a, double b) const { return std::max(a, b); }
};

}  // namespace

void Tracer::began(const IssuedInstruction& issued, Stream& stream) {
  unfinished_[issued.instruction().route.stream].push_back(notes_.size());
  notes_.push_back({issued, stream.record_timing_event(), {}});
}

void Tracer::ended(const IssuedInstruction& issued, Stream& stream) {
  std::deque<size_t>& unfinished = unfinished_[issued.instruction().route.stream];
  notes_[unfinished.front()].end = stream.record_timing_event();
  unfinished.pop_front();
}

void Tracer::timed_by(IssuedInstruction first, const std::vector<TimingEvent>& timing_events) {
  for (size_t i = 1; i < timing_events.size(); ++i, ++first.index)
    notes_.push_back({first, timing_events[i - 1], timing_events[i]});
}

void Tracer::time_itself(const IssuedInstruction& issued, KernelCall& call) {
  Timed* timed = &timed_.emplace_back(Timed{call.launch});
  notes_.push_back({issued, [timed] { return timed->begin; }, [timed] { return timed->end; }});
  timed->around = [timed](const Addresses& at) {
    timed->begin = steady_seconds();
    (*timed->launch)(at);
    timed->end = steady_seconds();
  };
  call.launch = &timed->around;
}

std::vector<Span> Tracer::spans() const {
  std::vector<Span> spans;
  Precedence<double, Later> ends(*rank_program_);
  for (const Note& note : notes_) {
    // A message is posted ahead of time, and begins when what it follows has ended.
    const double ready = ends.before(note.issued);
    const double begin = std::max(note.begin() - origin_,
                                  note.issued.instruction().route.communicates() ? ready : 0);
    spans.push_back({note.issued, begin, std::max(begin, note.end() - origin_)});
    ends.finish(note.issued, std::max(ready, spans.back().end));
  }
  return spans;
}

}  // namespace isotrain
