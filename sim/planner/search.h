#pragma once

#include "sim/planner/trials.h"

namespace isotrain {

/// All layouts that were tried, the best first. Refuses a problem for which none can be planned.
/// The same problem always gives the same list.
std::vector<Trial> search(const Problem& problem);

/// The layout with as much ZeRO, recomputation and offload added as it needs to fit.
Trial first_fit(const Problem& problem, const Layout& layout);

/// The first of a search's layouts, or a refusal if it does not fit.
const Trial& winner_of(const std::vector<Trial>& trials);

/// A few words on why `trial` is behind `best`.
std::string why_it_lost(const Trial& trial, const Trial& best);

}  // namespace isotrain
