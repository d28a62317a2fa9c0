#pragma once

#include <string_view>

namespace isotrain {

/// The seconds in "7d", "36 hours" or "1h30m". Refuses a time of 0, or one without a unit.
double parse_duration(std::string_view text);

}  // namespace isotrain
