#pragma once

#include <string>
#include <vector>

#include "config/job.h"
#include "data/lists/table.h"

namespace isotrain::lists {

/// Reads the cells of a column of labels. What they mean shows only in all of them together:
/// whether a space or a comma stands between two labels or within a name, and whether 0 and 1 are
/// classes or marks.
class LabelSyntax {
 public:
  /// `cells` are the distinct ones. Refuses them if they can be read in two ways.
  LabelSyntax(const Table& table, const std::vector<std::string>& cells, const Job& job);

  std::vector<std::string> labels_in(const std::string& cell) const;

  /// The number of classes, if each cell has a 0 or a 1 for every class. Otherwise 0.
  int marked_classes() const { return marked_classes_; }

 private:
  std::vector<std::string> items_in(const std::string& cell) const;

  std::string separators_;
  bool is_given_ = false;
  int marked_classes_ = 0;
};

}  // namespace isotrain::lists
