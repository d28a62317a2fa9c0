#pragma once

#include <array>

#include "data/lists/cells.h"
#include "data/lists/table.h"

namespace isotrain::lists {

/// Finds the file that a cell names. Kaggle's lists leave out its folder, or its ending too.
class Locator {
 public:
  Locator(const Table& table, const std::string& image_root);

  const Path& root() const { return root_; }

  /// Whether it could be found for any split.
  bool names_a_file(const std::string& cell) const;

  /// Relative to the root. The first row of a split decides the folder of all of its rows.
  std::string locate(const CsvRow& row, size_t column, Split split);

  /// The folders below the root that have been decided on.
  std::vector<std::string> folders() const;

 private:
  std::vector<std::string> files_for(const std::string& folder, const std::string& cell) const;
  /// The folders that have a file. It looks in the root, then in the list's own folder, and then in
  /// the usual ones, and stops at the first of those that has it.
  std::vector<std::string> folders_with(const std::string& cell, Split split) const;

  const Table& table_;
  Path root_;
  bool is_root_given_;
  std::array<std::optional<std::string>, 3> folders_;
};

}  // namespace isotrain::lists
