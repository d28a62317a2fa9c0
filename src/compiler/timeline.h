#pragma once

#include <vector>

#include "compiler/schedule.h"

namespace isotrain {

/// A turn itself, or the transfer of its input or of its output.
struct Move {
  enum class Kind : uint8_t { Arrive, Compute, Depart };

  Kind kind;
  Turn turn;
};

/// Puts the transfers between each stage's turns, or refuses a schedule that would get stuck.
///
/// The schedule is played through once, and both ends of a message are placed at the moment when it
/// is ready. All stages then follow one order of events, which cannot deadlock, whatever the real
/// times are. Where it is safe, an arrival is posted a turn sooner, so that it overlaps with
/// compute: always that of images, and a receive if `receives_early`.
std::vector<std::vector<Move>> order_moves(const Schedule& schedule, bool receives_early = true);

}  // namespace isotrain
