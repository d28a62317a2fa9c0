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

using Pass = Turn::Pass;

/// Plays a schedule through, with a time of one for a forward turn or half of a backward turn.
class Playthrough {
 public:
  explicit Playthrough(const Schedule& schedule) : schedule_(schedule) {
    std::vector<size_t> next(schedule.orders.size());
    for (bool moved = true; std::exchange(moved, false);) {
      for (size_t stage = 0; stage < next.size(); ++stage) {
        const std::vector<Turn>& order = schedule.orders[stage];
        for (size_t& i = next[stage]; i < order.size(); ++i, moved = true) {
          if (!play(order[i], i > 0 ? end(order[i - 1]) : 0)) break;
        }
      }
    }
    std::vector<std::string> stuck;
    for (size_t stage = 0; stage < next.size(); ++stage) {
      if (next[stage] == schedule.orders[stage].size()) continue;
      const Turn& turn = schedule.orders[stage][next[stage]];
      stuck.push_back(fmt::format("rank {} would be stuck at {}, waiting for {}", stage,
                                  to_string(turn), to_string(unmet_need(turn).value_or(turn))));
    }
    if (!stuck.empty())
      refuse("{}; reorder the actions, or add what is missing", join(stuck, "; "));
  }

  int end(const Turn& turn) const { return ends_.at(key(turn)); }
  int start(const Turn& turn) const { return end(turn) - duration(turn); }

  /// The turn of a neighbouring chunk whose output this one takes.
  std::optional<Turn> source(const Turn& turn) const {
    const int chunk = turn.chunk + (turn.pass == Pass::Forward ? -1 : 1);
    if (turn.pass == Pass::WeightGradient || chunk < 0 ||
        chunk == count_of(schedule_.stage_of_chunk))
      return std::nullopt;
    return key({turn.pass, chunk, turn.microbatch});
  }

 private:
  static int duration(const Turn& turn) { return turn.pass == Pass::Backward ? 2 : 1; }

  /// To those who wait for it, the first half of a backward turn is as good as the whole.
  static Turn key(Turn turn) {
    if (turn.pass == Pass::InputGradient) turn.pass = Pass::Backward;
    return turn;
  }

  std::optional<Turn> unmet_need(const Turn& turn) const {
    const Turn own{turn.pass == Pass::WeightGradient ? Pass::InputGradient : Pass::Forward,
                   turn.chunk, turn.microbatch};
    if (turn.pass != Pass::Forward && !ends_.contains(key(own))) return own;
    const std::optional<Turn> other = source(turn);
    return other && !ends_.contains(*other) ? other : std::nullopt;
  }

  bool play(const Turn& turn, int stage_free) {
    if (unmet_need(turn)) return false;
    const std::optional<Turn> other = source(turn);
    ends_[key(turn)] = std::max(stage_free, other ? end(*other) : 0) + duration(turn);
    return true;
  }

  const Schedule& schedule_;
  std::map<Turn, int> ends_;
};

/// Where a move stands in the order of events that all stages share.
struct Event {
  int time;
  int precedence;  ///< within one time: transfers by their sender, then uploads, then compute
  Move move;
  int queue = -1;  ///< of an arrival that may be posted early: images, activations or gradients
};

std::vector<Event> events_of(const Schedule& schedule, const Playthrough& times, int stage,
                             bool receives_early) {
  const int stages = count_of(schedule.orders);
  std::vector<Event> events;
  for (const Turn& turn : schedule.orders[stage]) {
    if (const std::optional<Turn> source = times.source(turn)) {
      const int sender = schedule.stage_of_chunk[source->chunk];
      const int queue = turn.pass == Pass::Forward ? 1 : 2;
      const bool may_be_early = sender != stage && receives_early;
      events.push_back(
          {times.end(*source), sender, {Move::Kind::Arrive, turn}, may_be_early ? queue : -1});
    } else if (turn.pass == Pass::Forward) {
      events.push_back({times.start(turn), stages, {Move::Kind::Arrive, turn}, 0});
    }
    events.push_back({times.start(turn), stages + 1, {Move::Kind::Compute, turn}});
    if (turn.pass != Pass::WeightGradient)
      events.push_back({times.end(turn), stage, {Move::Kind::Depart, turn}});
  }
  std::ranges::sort(events, {}, [](const Event& event) {
    // A rank that hands on to itself receives first.
    return std::tuple(event.time, event.precedence, event.move.kind);
  });
  return events;
}

/// The first arrival in each queue after a turn moves ahead of that turn. A second would have to
/// wait there for the first, which may need the turn's output.
std::vector<Move> post_early(const std::vector<Event>& events) {
  std::vector<Move> moves;
  int last_turn = 0;
  std::array<bool, 3> may_move{};
  for (const Event& event : events) {
    if (event.queue >= 0 && std::exchange(may_move[event.queue], false)) {
      moves.insert(moves.begin() + last_turn++, event.move);
      continue;
    }
    if (event.move.kind == Move::Kind::Compute) {
      last_turn = count_of(moves);
      may_move.fill(true);
    }
    moves.push_back(event.move);
  }
  return moves;
}

}  // namespace

std::vector<std::vector<Move>> order_moves(const Schedule& schedule, bool receives_early) {
  const Playthrough times(schedule);
  std::vector<std::vector<Move>> moves;
  moves.reserve(schedule.orders.size());
  for (int stage = 0; stage < count_of(schedule.orders); ++stage) {
    moves.push_back(post_early(events_of(schedule, times, stage, receives_early)));
  }
  return moves;
}

}  // namespace isotrain
