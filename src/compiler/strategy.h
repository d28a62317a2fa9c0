#pragma once

#include <set>
#include <string>

#include "base/files.h"
#include "compiler/plan.h"

namespace isotrain {

inline constexpr const char* kStrategyFile = "strategy.toml";

/// A plan's layout as TOML, with a line for each block; see docs/planner.md.
std::string to_strategy(const Plan& plan);

/// The layout that a file holds for a network, except for the `named` fields, which `given` sets.
Layout read_strategy(const Path& path, const Network& network, const Layout& given = {},
                     const std::set<std::string>& named = {});

Option strategy_option(std::string& path);

/// Makes a layout ask for these.
void set_tp_modes(Layout& layout, const std::vector<TpMode>& modes);

/// The blocks for which `chosen` is true.
BlockSet block_set(const std::vector<bool>& chosen);

}  // namespace isotrain
