#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>

namespace isotrain {

/// Parses JSON from a user's file, in which comments may stand. What is nested too deep or has too
/// many values is refused before any of it is built. Throws an InputError with the reason alone.
nlohmann::json parse_json(std::string_view text);

bool is_json_object(std::string_view text);

/// In quotes, and escaped.
std::string json_string(std::string_view text);

}  // namespace isotrain
