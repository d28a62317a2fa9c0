#pragma once

#include "base/csv.h"
#include "base/errors.h"
#include "base/files.h"

namespace isotrain::lists {

/// A list's file. It keeps the text and reads it anew for each pass, since the cells of a million
/// rows would take several times the memory.
class Table {
 public:
  explicit Table(Path file);

  const Path& file() const { return file_; }
  size_t width() const { return width_; }
  const CsvRow& first_row() const { return first_rows_.at(0); }
  /// The first few, with any header.
  const std::vector<CsvRow>& first_rows() const { return first_rows_; }

  void take_first_row_as_header();
  /// Empty if there is none.
  const std::vector<std::string>& header() const { return header_; }
  /// For messages: its name, or else "column 2".
  std::string title(size_t column) const;

  /// Visits each row below the header, with `width()` cells.
  void for_each_row(const std::function<void(const CsvRow&)>& visit) const;

  template <class... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) const {
    refuse("{} {}", file_.string(), fmt::format(format, std::forward<Args>(args)...));
  }

  template <class... Args>
  [[noreturn]] void reject(const CsvRow& row, fmt::format_string<Args...> format,
                           Args&&... args) const {
    refuse("{}:{}: {}", file_.string(), row.line, fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  void read(const std::function<bool(CsvRow&)>& visit) const;

  Path file_;
  std::string text_;
  char separator_ = ',';
  std::int64_t first_line_ = 0;  ///< of the rows to visit
  size_t width_ = 0;
  std::vector<CsvRow> first_rows_;
  std::vector<std::string> header_;
};

}  // namespace isotrain::lists
