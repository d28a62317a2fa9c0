#include "experiments/published/rows.h"

#include <cmath>

#include "base/csv.h"
#include "base/errors.h"
#include "base/integers.h"
#include "base/process.h"
#include "base/statistics.h"
#include "base/text.h"
#include "base/text_file.h"
#include "config/cli/option.h"

namespace isotrain {

const std::string& Row::text(const std::string& column) const {
  static const std::string kEmpty;
  const auto found = cells.find(column);
  return found == cells.end() ? kEmpty : found->second;
}

double Row::number(const std::string& column) const {
  double value = 0;
  assign(option("", value, real({}), ""), text(column),
         fmt::format("{} of row {}", column, index + 1));
  return value;
}

std::vector<Row> read_rows(const Path& path) {
  constexpr int64_t kLargestTableBytes = 64 << 20;
  const std::vector<CsvRow> lines =
      parse_csv(read_text_file(path, Pipes::Refused, kLargestTableBytes));
  std::vector<Row> rows;
  for (size_t i = 1; i < lines.size(); ++i) {
    const std::vector<std::string>& columns = lines[0].cells;
    if (lines[i].cells.size() > columns.size())
      refuse("{}:{}: expected at most {} cells", path.string(), lines[i].line, columns.size());
    Row& row = rows.emplace_back(Row{{}, count_of(rows)});
    for (size_t j = 0; j < lines[i].cells.size(); ++j)
      row.cells[to_lower(columns[j])] = lines[i].cells[j];
  }
  if (rows.empty())
    refuse("{} has no rows; give a table with the names of its columns first", path.string());
  return rows;
}

std::vector<Row> published_rows(const char* file) {
  return read_rows(shared_data_folder() / "published" / file);
}

std::string preset_of(const Row& row) {
  const std::map<std::string, std::string> presets{
      {"v100", "dgx1-v100"}, {"a100", "dgx-a100"},   {"h100", "dgx-h100"},
      {"h200", "dgx-h200"},  {"b200", "dgx-b200"},   {"gb200", "gb200-nvl72"},
      {"l40s", "l40s"},      {"rtx3090", "rtx3090"}, {"rtx4090", "rtx4090"}};
  const auto found = presets.find(row.text("gpu"));
  return found == presets.end() ? "" : found->second;
}

std::string Errors::add(double predicted, double measured) {
  percents_.push_back(100 * std::abs(predicted / measured - 1));
  return percent_error(predicted, measured);
}

double Errors::mean_percent() const { return mean(percents_); }

std::string Errors::summary() const {
  return fmt::format("mean {:.1f}%, largest {:.1f}%, in {} rows", mean_percent(),
                     std::ranges::max(percents_), percents_.size());
}

void Verdicts::add(const std::string& name, const Errors& errors, double bound_percent) {
  const bool within = errors.mean_percent() <= bound_percent;
  within_ = within_ && within;
  rows_.push_back(
      {name, errors.summary(), fmt::format("{}%", bound_percent), within ? "" : "EXCEEDED"});
}

int Verdicts::conclude() const {
  fmt::print("== Summary\n{}", format_table(rows_, "llrl"));
  return within_ ? 0 : kExitDifferent;
}

}  // namespace isotrain
