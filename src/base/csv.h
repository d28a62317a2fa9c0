#pragma once

#include <cstdint>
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

/// The rows that are not blank, with their cells trimmed. The separator is the first comma,
/// semicolon or tab, as spreadsheets write them. Throws an InputError with the reason alone.
std::vector<CsvRow> parse_csv(std::string_view text);

}  // namespace isotrain
