#include "data/lists/table.h"

#include "base/text.h"
#include "base/text_file.h"
#include "config/cli/json_text.h"
#include "data/image_files.h"

namespace isotrain::lists {
namespace {

constexpr std::int64_t kMostListBytes = std::int64_t{4} << 30;
constexpr size_t kFirstRows = 20;
/// Empty cells at the ends of rows take no room in the file, and yet are looked at.
constexpr size_t kMostCellsPerByte = 16;

/// Without the comments at its start.
std::string_view after_comments(std::string_view text) {
  while (trim(text).starts_with("# ")) {
    const size_t end = text.find('\n');
    text.remove_prefix(end == std::string_view::npos ? text.size() : end + 1);
  }
  return text;
}

}  // namespace

Table::Table(Path file)
    : file_(std::move(file)), text_(read_text_file(file_, Pipes::Refused, kMostListBytes)) {
  const std::string_view table = after_comments(text_);
  const auto comments = std::count(text_.begin(), text_.end() - std::ssize(table), '\n');
  separator_ = csv_separator(table);
  size_t rows = 0;
  read([&](CsvRow& row) {
    for (const std::string& cell : row.cells) {
      const bool is_ascii = std::ranges::all_of(cell, [](unsigned char c) { return c < 0x80; });
      if (!is_ascii && !is_utf8(cell))
        reject(row, "it is not in UTF-8; save the list as UTF-8, which Excel calls CSV UTF-8");
    }
    // Titles, comments and Excel's sep= come before the table.
    if (rows == 0 &&
        (row.line <= comments || (row.cells.size() == 1 && !is_named_as_image(row.cells[0]))))
      return true;
    if (rows++ == 0) first_line_ = row.line;
    width_ = std::max(width_, row.cells.size());
    if (rows <= kFirstRows) first_rows_.push_back(row);
    return true;
  });
  if (rows == 0) reject("lists no image; give rows of a path and a label");
  if (rows * width_ > kMostCellsPerByte * text_.size() + kMostCsvCells)
    reject("has a row of {} cells among far shorter ones; check its quotes and separators", width_);
}

void Table::read(const std::function<bool(CsvRow&)>& visit) const {
  bool is_visiting = false;
  try {
    read_csv(text_, separator_, [&](CsvRow& row) {
      is_visiting = true;
      const bool goes_on = visit(row);
      is_visiting = false;
      return goes_on;
    });
  } catch (const InputError& error) {
    if (is_visiting) throw;
    refuse("{}:{}", file_.string(), error.what());
  }
}

void Table::take_first_row_as_header() {
  header_ = first_row().cells;
  first_line_ = first_row().line + 1;
  width_ = header_.size();
}

std::string Table::title(size_t column) const {
  return column < header_.size() && !header_[column].empty() ? excerpt(header_[column])
                                                             : fmt::format("column {}", column + 1);
}

void Table::for_each_row(const std::function<void(const CsvRow&)>& visit) const {
  read([&](CsvRow& row) {
    if (row.line < first_line_) return true;
    if (row.cells.size() > width_)
      reject(row, "it has more cells than the first line; put a list of labels in quotes");
    row.cells.resize(width_);
    visit(row);
    return true;
  });
}

}  // namespace isotrain::lists
