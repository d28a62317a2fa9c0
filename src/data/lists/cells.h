#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// What one cell of a list may say.

namespace isotrain::lists {

enum class Split : std::uint8_t { Train, Val, Test };

/// "Training", "dev", "PublicTest".
std::optional<Split> split_named(const std::string& cell);

/// 1, 1.0, True or yes, and their opposites.
std::optional<bool> truth_of(const std::string& cell);

/// Whether a cell is empty, or has what pandas or R write for a missing value.
bool is_blank(const std::string& cell);

/// A whole number without its point and its zeros, and anything else as it is.
std::string plain_label(std::string label);
bool is_whole_number(const std::string& label);

/// The items of a list as Python, NumPy or JSON print it. Nothing if the cell is no such list.
std::optional<std::vector<std::string>> bracketed_items(const std::string& cell);

/// The pieces between any of the separators that are not empty.
std::vector<std::string> pieces_of(std::string cell, std::string_view separators);

/// A column's title in lower case, with only its letters and digits.
std::string bare_name(const std::string& title);

}  // namespace isotrain::lists
