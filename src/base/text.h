#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace isotrain {

std::string_view trim(std::string_view text);
std::string to_lower(std::string_view text);
std::string replace_all(std::string text, std::string_view from, std::string_view to);

/// The trimmed pieces between separators. Blank text has no pieces.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);

template <class Integer>
std::string join_numbers(const std::vector<Integer>& numbers, std::string_view separator) {
  std::vector<std::string> pieces;
  pieces.reserve(numbers.size());
  for (const Integer number : numbers) pieces.push_back(std::to_string(number));
  return join(pieces, separator);
}

/// "1 rank", "2 ranks".
std::string counted(std::int64_t count, std::string_view noun);
std::string format_bytes(std::int64_t bytes);
std::string format_seconds(double seconds);
std::string format_digest(std::uint64_t digest);
/// "12.3%".
std::string percent(double share);
/// "+1.2%": by how much a prediction is too high.
std::string percent_error(double predicted, double measured);

/// Aligned columns. `alignment` has an 'l' or an 'r' for each.
std::string format_table(std::span<const std::vector<std::string>> rows,
                         std::string_view alignment);

template <class... Lists>
bool is_among(std::string_view word, const Lists&... lists) {
  return ((std::ranges::count(lists, word) > 0) || ...);
}

}  // namespace isotrain
