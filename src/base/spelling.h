#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace isotrain {

/// How many letters must be added, removed, changed or swapped with a neighbour to make one name
/// the other. Letter case does not count, and `-` is `_`.
int slips_between(std::string_view first, std::string_view second);

/// " (did you mean X?)" with the known name that is nearest to `typed`, or nothing if none is near.
std::string did_you_mean(std::string_view typed, const std::vector<std::string>& known);

}  // namespace isotrain
