#pragma once

#include "config/job.h"
#include "data/lists/locator.h"

namespace isotrain::lists {

/// Which columns of a table say what.
struct Columns {
  /// Also decides whether the first row is a header. Refuses what can be read in two ways.
  /// A list that is only evaluated need not have the format's split column.
  Columns(Table& table, const Locator& locator, const ListFormat& format, bool is_for_evaluation);

  Split split_of(const Table& table, const CsvRow& row) const;
  std::string describe(const Table& table) const;

  size_t path = 0;
  bool has_usual_path_name = false;
  std::optional<size_t> split;
  /// If the split's cells are true or false: what those stand for, false first.
  std::optional<std::array<Split, 2>> splits_by_truth;
  std::vector<size_t> labels;
  bool is_one_for_each_class = false;  ///< with 0 or 1; otherwise the cells hold labels
};

}  // namespace isotrain::lists
