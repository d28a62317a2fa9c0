#include "base/csv.h"

#include <csv.h>

#include <memory>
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

/// Collects what libcsv finds. Nothing may be thrown through that.
struct CsvCollector {
  static void end_cell(void* text, size_t length, void* collector) {
    auto& cells = static_cast<CsvCollector*>(collector)->row.cells;
    cells.emplace_back(length == 0 ? "" : trim({static_cast<const char*>(text), length}));
  }
  static void end_row(int /*character*/, void* collector) {
    static_cast<CsvCollector*>(collector)->has_ended = true;
  }

  CsvRow row{1};
  bool has_ended = false;
};

}  // namespace

char csv_separator(std::string_view text) {
  bool in_quotes = false;
  for (const char c : text) {
    in_quotes = in_quotes != (c == '"');
    if (!in_quotes && (c == ',' || c == ';' || c == '\t')) return c;
  }
  return ',';
}

void read_csv(std::string_view text, char separator, const std::function<bool(CsvRow&)>& visit) {
  constexpr size_t kLongestPiece = 1 << 16;
  csv_parser parser{};
  csv_init(&parser, CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, decltype(&csv_free)> owner(&parser, csv_free);
  csv_set_delim(&parser, separator);
  csv_set_term_func(&parser, [](unsigned char c) { return c == '\n' ? 1 : 0; });
  csv_set_space_func(&parser,
                     [](unsigned char c) { return c == ' ' || c == '\t' || c == '\r' ? 1 : 0; });
  csv_set_blk_size(&parser, 1 << 20);
  CsvCollector found;
  CsvRow& row = found.row;
  std::int64_t line = 1;
  // A line at a time, so that a row's line is known and a limit is seen in time.
  for (bool is_last = false; !is_last;) {
    is_last = text.empty();
    std::string_view piece = is_last ? "\n" : text.substr(0, kLongestPiece);
    piece = piece.substr(0, std::min(piece.find('\n'), piece.size() - 1) + 1);
    if (csv_parse(&parser, piece.data(), piece.size(), CsvCollector::end_cell,
                  CsvCollector::end_row, &found) != piece.size())
      fail("{}", csv_strerror(csv_error(&parser)));
    if (!is_last) text.remove_prefix(piece.size());
    line += piece.back() == '\n' ? 1 : 0;
    if (std::ssize(row.cells) > kMostCsvCells)
      refuse("{}: the row has over {} cells; check that this is a list", row.line, kMostCsvCells);
    if (!std::exchange(found.has_ended, false)) {
      if (is_last) refuse("{}: its quotes are not closed", row.line);
      continue;
    }
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    if (!row.cells.empty() && !visit(row)) return;
    row.cells.clear();
    row.line = line;
  }
}

std::vector<CsvRow> parse_csv(std::string_view text) {
  std::vector<CsvRow> rows;
  read_csv(text, csv_separator(text), [&](const CsvRow& row) {
    rows.push_back(row);
    return true;
  });
  return rows;
}

}  // namespace isotrain
