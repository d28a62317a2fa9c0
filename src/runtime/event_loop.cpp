#include "runtime/event_loop.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "base/text.h"
#include "compiler/groups.h"
#include "compiler/print.h"

namespace isotrain {
namespace {

constexpr int kMostRanksNamed = 8;

/// "rank 3", "ranks 0, 2", "ranks 1, 2, ..., 63".
std::string peers_of(const Mesh& mesh, int rank, const Route& route) {
  std::vector<int> peers = group_of(mesh, rank, route).ranks;
  std::erase(peers, rank);
  if (count_of(peers) > kMostRanksNamed)
    return fmt::format("ranks {}, {}, ..., {}", peers[0], peers[1], peers.back());
  return (peers.size() == 1 ? "rank " : "ranks ") + join_numbers(peers, ", ");
}

/// Keeps the watchdog told of what holds up a step.
class Holdup {
 public:
  Holdup(const Plan& plan, const DeviceContext& context, const std::string& during)
      : plan_(plan),
        watchdog_(context.transport().watchdog()),
        during_(during),
        kernels_are_queued_(context.backend().kind() != DeviceKind::Cpu) {}

  void end() { wait_.reset(); }

  /// A CPU runs its kernel now, for however long that takes. A GPU blocks only if it has fallen
  /// behind.
  void starting(const IssuedInstruction& issued) {
    end();
    if (kernels_are_queued_) at(issued, std::nullopt);
  }

  /// May be called again and again for one wait.
  void blocked(const Rank& rank, const IssuedInstruction& message) {
    if (wait_ && on_device_ == rank.waits_for_device()) return;
    at(message,
       rank.waits_for_device() ? std::nullopt : std::optional(plan_.mesh().rank(rank.at())));
  }

  void draining() {
    wait_.emplace(watchdog_, [this] { return "for its device, at the end of " + during_; });
  }

 private:
  /// For the peers of a rank, or without one, for the device.
  void at(const IssuedInstruction& issued, std::optional<int> rank) {
    on_device_ = !rank;
    wait_.emplace(watchdog_, [this, issued, rank] {
      return fmt::format(
          "for {}, at {} of {}",
          rank ? peers_of(plan_.mesh(), *rank, issued.instruction().route) : "its device",
          describe(plan_, issued), during_);
    });
  }

  const Plan& plan_;
  Watchdog& watchdog_;
  const std::string& during_;
  bool kernels_are_queued_;
  bool on_device_ = false;
  std::optional<Watchdog::Wait> wait_;
};

class WatchedRank final : public InstructionCursor::Reader {
 public:
  WatchedRank(Rank& rank, Holdup& holdup) : rank_(rank), holdup_(holdup) {}

  void start(const IssuedInstruction& issued) override {
    holdup_.starting(issued);
    rank_.start(issued);
  }
  bool finished(const IssuedInstruction& message) override { return rank_.finished(message); }
  bool queues_messages() const override { return rank_.queues_messages(); }

 private:
  Rank& rank_;
  Holdup& holdup_;
};

}  // namespace

void walk(const Plan& plan, const Program& program, std::deque<Rank>& ranks,
          const DeviceContext& context, const std::string& during) {
  Holdup holdup(plan, context, during);
  std::vector<InstructionCursor> cursors;
  std::vector<WatchedRank> readers;
  for (Rank& rank : ranks) {
    cursors.emplace_back(plan, program.rank_program(rank.at()));
    readers.emplace_back(rank, holdup);
  }

  while (!std::ranges::all_of(cursors, &InstructionCursor::done)) {
    if (advance_all(cursors, readers)) {
      holdup.end();
      continue;
    }
    const auto first =
        std::ranges::find_if_not(cursors, &InstructionCursor::done) - cursors.begin();
    if (const auto message = cursors[first].awaited(ranks[first].queues_messages()))
      holdup.blocked(ranks[first], *message);
    if (std::ranges::any_of(ranks, &Rank::waits_for_device)) {
      context.backend().idle();
    } else {
      context.transport().idle();
    }
  }
  holdup.draining();
  std::ranges::for_each(ranks, &Rank::drain);
}

}  // namespace isotrain
