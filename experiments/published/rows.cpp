#include "experiments/published/rows.h"

#include <cmath>

#include "base/errors.h"
#include "base/process.h"
#include "base/statistics.h"
#include "base/text.h"
#include "base/text_file.h"

namespace isotrain {

std::vector<Row> read_rows(const Path& path) {
  const std::vector<std::string> lines = split(trim(read_text(path)), '\n');
  const std::vector<std::string> columns = split(lines.at(0), ',');
  std::vector<Row> rows(lines.size() - 1);
  for (int index = 0; Row & row : rows) {
    row.index = index++;
    const std::vector<std::string> cells = split(lines[index], ',');
    if (cells.size() != columns.size())
      refuse("{}:{}: expected {} cells", path.string(), index + 1, columns.size());
    for (size_t i = 0; i < cells.size(); ++i) row.cells[columns[i]] = cells[i];
  }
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
