#include "base/csv.h"

#include <utility>

#include "base/errors.h"
#include "base/text.h"

namespace isotrain {
namespace {

std::string field(std::string text, const char* guard) {
  const bool is_number = text.size() > 1 && text[0] == '-' &&
                         text.find_first_not_of("0123456789.", 1) == std::string::npos;
  if (text.find_first_of("=+-@\t\r") == 0 && !is_number) text.insert(0, guard);
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  return '"' + replace_all(text, "\"", "\"\"") + '"';
}

}  // namespace

std::string csv_text(const std::string& text) { return field(text, "'"); }
std::string csv_path(const std::string& path) { return field(path, "./"); }

namespace {

bool is_separator(char c) { return c == ',' || c == ';' || c == '\t'; }

}  // namespace

std::vector<CsvRow> parse_csv(std::string_view text) {
  std::vector<CsvRow> rows;
  CsvRow row{1};
  std::string cell;
  std::int64_t line = 1;
  char separator = 0;
  bool in_quotes = false;
  for (size_t i = 0; i <= text.size(); ++i) {
    const char c = i < text.size() ? text[i] : '\n';
    line += c == '\n' ? 1 : 0;
    if (separator == 0 && !in_quotes && is_separator(c)) separator = c;
    if (c == '"' && in_quotes && text.substr(i + 1).starts_with('"')) {
      cell += text[++i];
    } else if (c == '"' && (in_quotes || trim(cell).empty())) {
      in_quotes = !in_quotes;
    } else if (in_quotes || (c != '\n' && (c != separator || separator == 0))) {
      cell += c;
    } else {
      row.cells.emplace_back(trim(std::exchange(cell, {})));
      if (c != '\n') continue;
      while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
      if (!row.cells.empty()) rows.push_back(std::move(row));
      row = {line};
    }
  }
  if (in_quotes) refuse("the quotes of line {} are not closed", row.line);
  return rows;
}

}  // namespace isotrain
