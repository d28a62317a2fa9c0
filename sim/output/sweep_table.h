#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <vector>

namespace isotrain {

// A sweep's rows, which are its JSON, in the other forms.

std::string sweep_csv(const nlohmann::ordered_json& rows);

/// The table, and below it the notes.
std::string sweep_text(const nlohmann::ordered_json& rows);

/// What a reader of the rows must know: the recommendation, the warnings, and what is not
/// validated. Each is said once, with the numbers of the rows that it holds for.
std::vector<std::string> sweep_notes(const nlohmann::ordered_json& rows);

}  // namespace isotrain
