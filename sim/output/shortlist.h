#pragma once

#include <string>
#include <vector>

namespace isotrain {

/// What decides whether a table shows one of a search's layouts.
struct Contender {
  std::string layout;
  bool fits = false;
  double step_seconds = 0;
};

/// The places of the best layout of each mesh, and of some variants of the winner. `all` has the
/// best first.
std::vector<size_t> shortlist(const std::vector<Contender>& all);

}  // namespace isotrain
