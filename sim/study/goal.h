#pragma once

#include <nlohmann/json_fwd.hpp>

#include "config/cli/option.h"

namespace isotrain {

/// What a sweep's best row must keep to.
struct Goal {
  std::optional<double> deadline_seconds;
  std::optional<double> budget;

  bool is_given() const { return deadline_seconds || budget; }
};

Options goal_options(Goal& goal);

/// Sets "recommended" in each of a sweep's rows, and "recommendation" in all to a sentence on the
/// choice. With a deadline that is the cheapest row within the goal, and otherwise the fastest.
void recommend(const Goal& goal, nlohmann::ordered_json& rows);

}  // namespace isotrain
