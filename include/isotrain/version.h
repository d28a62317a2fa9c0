#pragma once

#include <string_view>

namespace isotrain {

inline constexpr std::string_view kVersion = "0.4.0";

}  // namespace isotrain
