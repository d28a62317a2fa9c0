#include "compiler/timeline.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "base/text.h"

namespace isotrain {

namespace {

using Pass = PipelineAction::Pass;

/// Plays a schedule through, with a time of one for a forward action or half of a backward action.
class Playthrough {
 public:
  explicit Playthrough(const Schedule& schedule) : schedule_(schedule) {
    std::vector<size_t> next(schedule.orders.size());
    for (bool moved = true; std::exchange(moved, false);) {
      for (size_t stage = 0; stage < next.size(); ++stage) {
        const std::vector<PipelineAction>& order = schedule.orders[stage];
        for (size_t& i = next[stage]; i < order.size(); ++i, moved = true) {
          if (!play(order[i], i > 0 ? end(order[i - 1]) : 0)) break;
        }
      }
    }
    std::vector<std::string> stuck;
    for (size_t stage = 0; stage < next.size(); ++stage) {
      if (next[stage] == schedule.orders[stage].size()) continue;
      const PipelineAction& action = schedule.orders[stage][next[stage]];
      stuck.push_back(fmt::format("rank {} would be stuck at {}, waiting for {}", stage,
                                  to_string(action),
                                  to_string(unmet_need(action).value_or(action))));
    }
    if (!stuck.empty())
      refuse("{}; reorder the actions, or add what is missing", join(stuck, "; "));
  }

  int end(const PipelineAction& action) const { return ends_.at(key(action)); }
  int start(const PipelineAction& action) const { return end(action) - duration(action); }

  /// The action of a neighbouring chunk whose output this one takes.
  std::optional<PipelineAction> source(const PipelineAction& action) const {
    const int chunk = action.chunk + (action.pass == Pass::Forward ? -1 : 1);
    if (action.pass == Pass::WeightGradient || chunk < 0 ||
        chunk == count_of(schedule_.stage_of_chunk))
      return std::nullopt;
    return key({action.pass, chunk, action.microbatch});
  }

 private:
  static int duration(const PipelineAction& action) {
    return action.pass == Pass::Backward ? 2 : 1;
  }

  /// To those who wait for it, the first half of a backward action is as good as the whole.
  static PipelineAction key(PipelineAction action) {
    if (action.pass == Pass::InputGradient) action.pass = Pass::Backward;
    return action;
  }

  std::optional<PipelineAction> unmet_need(const PipelineAction& action) const {
    const PipelineAction own{
        action.pass == Pass::WeightGradient ? Pass::InputGradient : Pass::Forward, action.chunk,
        action.microbatch};
    if (action.pass != Pass::Forward && !ends_.contains(key(own))) return own;
    const std::optional<PipelineAction> other = source(action);
    return other && !ends_.contains(*other) ? other : std::nullopt;
  }

  bool play(const PipelineAction& action, int stage_free) {
    if (unmet_need(action)) return false;
    const std::optional<PipelineAction> other = source(action);
    ends_[key(action)] = std::max(stage_free, other ? end(*other) : 0) + duration(action);
    return true;
  }

  const Schedule& schedule_;
  std::map<PipelineAction, int> ends_;
};

/// Where a move stands in the order of events that all stages share.
struct Event {
  int time;
  int precedence;  ///< within one time: transfers by their sender, then uploads, then compute
  ScheduleEntry entry;
  int queue = -1;  ///< of an arrival that may be posted early: images, activations or gradients
};

std::vector<Event> events_of(const Schedule& schedule, const Playthrough& times, int stage,
                             const std::set<int>& early_cuts) {
  const int stages = count_of(schedule.orders);
  std::vector<Event> events;
  for (const PipelineAction& action : schedule.orders[stage]) {
    if (const std::optional<PipelineAction> source = times.source(action)) {
      const int sender = schedule.stage_of_chunk[source->chunk];
      const int queue = action.pass == Pass::Forward ? 1 : 2;
      const bool may_be_early =
          sender != stage && early_cuts.contains(std::max(action.chunk, source->chunk));
      events.push_back({times.end(*source),
                        sender,
                        {ScheduleEntry::Kind::Arrive, action},
                        may_be_early ? queue : -1});
    } else if (action.pass == Pass::Forward) {
      events.push_back({times.start(action), stages, {ScheduleEntry::Kind::Arrive, action}, 0});
    }
    events.push_back({times.start(action), stages + 1, {ScheduleEntry::Kind::Compute, action}});
    if (action.pass != Pass::WeightGradient)
      events.push_back({times.end(action), stage, {ScheduleEntry::Kind::Depart, action}});
  }
  std::ranges::sort(events, {}, [](const Event& event) {
    // A rank that hands on to itself receives first.
    return std::tuple(event.time, event.precedence, event.entry.kind);
  });
  return events;
}

/// The first arrival in each queue after an action moves ahead of that action. A second would have
/// to wait there for the first, which may need the action's output.
std::vector<ScheduleEntry> post_early(const std::vector<Event>& events) {
  std::vector<ScheduleEntry> entries;
  int last_action = 0;
  std::array<bool, 3> may_move{};
  for (const Event& event : events) {
    if (event.queue >= 0 && std::exchange(may_move[event.queue], false)) {
      entries.insert(entries.begin() + last_action++, event.entry);
      continue;
    }
    if (event.entry.kind == ScheduleEntry::Kind::Compute) {
      last_action = count_of(entries);
      may_move.fill(true);
    }
    entries.push_back(event.entry);
  }
  return entries;
}

}  // namespace

std::vector<std::vector<ScheduleEntry>> order_transfers(const Schedule& schedule,
                                                        const std::set<int>& early_cuts) {
  const Playthrough times(schedule);
  std::vector<std::vector<ScheduleEntry>> entries;
  entries.reserve(schedule.orders.size());
  for (int stage = 0; stage < count_of(schedule.orders); ++stage) {
    entries.push_back(post_early(events_of(schedule, times, stage, early_cuts)));
  }
  return entries;
}

}  // namespace isotrain
