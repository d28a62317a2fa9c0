#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/files.h"

namespace isotrain {

/// A line of a table of measurements, by the names in its first line.
struct Row {
  std::map<std::string, std::string> cells;
  int index = 0;  ///< from 0

  /// Empty if the table has no such column.
  const std::string& text(const std::string& column) const;
  double number(const std::string& column) const;
};

std::vector<Row> read_rows(const Path& path);
std::vector<Row> published_rows(const char* file);

/// The preset that has a GPU, or nothing.
std::string preset_of(const Row& row);

class Errors {
 public:
  /// Returns the error as text.
  std::string add(double predicted, double measured);
  double mean_percent() const;
  std::string summary() const;

 private:
  std::vector<double> percents_;
};

/// Mean errors, each with the most that it may be.
class Verdicts {
 public:
  void add(const std::string& name, const Errors& errors, double bound_percent);
  /// Prints them, and returns the exit status.
  int conclude() const;

 private:
  std::vector<std::vector<std::string>> rows_{{"rows", "error", "bound", ""}};
  bool within_ = true;
};

}  // namespace isotrain
