#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace isotrain {

/// A field of a CSV file (RFC 4180). Text that a spreadsheet would take for a formula gets an
/// apostrophe before it.
std::string csv_text(const std::string& text);

/// The same for a path, which gets "./" instead, and so still names its file.
std::string csv_path(const std::string& path);

struct CsvRow {
  std::int64_t line = 0;  ///< on which it starts
  std::vector<std::string> cells = {};
};

/// A column for each class, and a few more.
inline constexpr std::int64_t kMostCsvCells = (1 << 20) + 64;

/// The first comma, semicolon or tab outside quotes, as spreadsheets write them.
char csv_separator(std::string_view text);

/// Calls `visit` for each row that is not blank, with its cells trimmed and without the empty ones
/// at its end, until that returns false. Throws an InputError that starts with the line's number.
void read_csv(std::string_view text, char separator, const std::function<bool(CsvRow&)>& visit);

std::vector<CsvRow> parse_csv(std::string_view text);

}  // namespace isotrain
