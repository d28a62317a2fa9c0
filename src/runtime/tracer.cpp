#include "runtime/tracer.h"

#include "base/clock.h"

namespace isotrain {

namespace {

struct Later {
  double operator()(double a, double b) const { return std::max(a, b); }
};

}  // namespace

void Tracer::began(const Step& step, Queue& queue) {
  unfinished_[step.instruction().route.stream].push_back(notes_.size());
  notes_.push_back({step, queue.stamp(), {}});
}

void Tracer::ended(const Step& step, Queue& queue) {
  std::deque<size_t>& unfinished = unfinished_[step.instruction().route.stream];
  notes_[unfinished.front()].end = queue.stamp();
  unfinished.pop_front();
}

void Tracer::stamped(Step first, const std::vector<Stamp>& stamps) {
  for (size_t i = 1; i < stamps.size(); ++i, ++first.index)
    notes_.push_back({first, stamps[i - 1], stamps[i]});
}

void Tracer::time_itself(const Step& step, KernelCall& call) {
  const auto times = std::make_shared<std::pair<double, double>>();
  notes_.push_back({step, [times] { return times->first; }, [times] { return times->second; }});
  call.launch = &timed_launches_.emplace_back([times, launch = call.launch](const Addresses& at) {
    times->first = steady_seconds();
    (*launch)(at);
    times->second = steady_seconds();
  });
}

std::vector<Span> Tracer::spans() const {
  std::vector<Span> spans;
  Precedence<double, Later> ends(*script_);
  for (const Note& note : notes_) {
    // A message is posted ahead of time, and begins when what it follows has ended.
    const double ready = ends.before(note.step);
    const double begin =
        std::max(note.begin() - origin_, note.step.instruction().route.communicates() ? ready : 0);
    spans.push_back({note.step, begin, std::max(begin, note.end() - origin_)});
    ends.finish(note.step, std::max(ready, spans.back().end));
  }
  return spans;
}

}  // namespace isotrain
