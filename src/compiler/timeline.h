#pragma once

#include <set>
#include <vector>

#include "compiler/schedule.h"

namespace isotrain {

/// An action itself, or the transfer of its input or of its output.
struct ScheduleEntry {
  enum class Kind : uint8_t { Arrive, Compute, Depart };

  Kind kind;
  PipelineAction action;
};

/// Puts the transfers between each stage's actions, or refuses a schedule that would get stuck.
///
/// The schedule is played through once, and both ends of a message are placed at the moment when it
/// is ready. All stages then follow one order of events, which cannot deadlock, whatever the real
/// times are. Where it is safe, an arrival is posted an action sooner, so that it overlaps with
/// compute: always that of images, and a receive at the start of each of the `early_cuts`, which
/// are chunks. Only a cut that one message crosses may be among them, since a second receive would
/// wait for the first.
std::vector<std::vector<ScheduleEntry>> order_transfers(const Schedule& schedule,
                                                        const std::set<int>& early_cuts = {});

}  // namespace isotrain
