#include "sim/output/sweep_table.h"

#include <nlohmann/json.hpp>

#include "base/csv.h"
#include "base/text.h"
#include "config/cli/json_text.h"
#include "sim/output/report.h"

namespace isotrain {

namespace {

using Json = nlohmann::ordered_json;

constexpr std::array kColumns{"layout",
                              "devices",
                              "fits",
                              "step_seconds",
                              "step_seconds_low",
                              "step_seconds_high",
                              "images_per_second",
                              "peak_bytes",
                              "run_seconds",
                              "device_hours",
                              "cost",
                              "kilowatt_hours",
                              "goodput",
                              "best_checkpoint_seconds",
                              "refusal",
                              "run_seconds_low",
                              "run_seconds_high",
                              "cost_low",
                              "cost_high",
                              "idle_share",
                              "idle_remedy",
                              "bf16_run_seconds",
                              "bf16_cost",
                              "model",
                              "precision",
                              "per_device_hour",
                              "not_validated",
                              "warnings",
                              "recommended",
                              "recommendation"};

std::string plain(const Json& value) {
  if (value.is_array()) return join(value.get<std::vector<std::string>>(), " | ");
  if (value.is_string()) return value;
  return value.is_null() ? "" : json_text(value);
}

std::string csv_field(const Json& value) {
  return value.is_string() || value.is_array() ? csv_text(plain(value)) : plain(value);
}

/// "1-3, 7".
std::string as_runs(const std::vector<int>& numbers) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    runs.push_back(std::to_string(numbers[first]) +
                   (last > first ? fmt::format("-{}", numbers[last]) : ""));
  }
  return join(runs, ", ");
}

std::vector<std::string> figures_of(const Json& row, bool has_bf16) {
  const auto amount = [&](const char* key) {
    return row.value(key, Json()).is_null() ? "-" : format_amount(row.at(key));
  };
  const auto seconds = [&](const char* key) {
    return row.contains(key) ? format_seconds(row.at(key)) : "-";
  };
  const std::string remedy = row.at("idle_remedy");
  std::vector<std::string> cells{json_text(row.at("devices")),
                                 seconds("step_seconds"),
                                 fmt::format("{:.1f}", row.at("images_per_second").get<double>()),
                                 format_bytes(row.at("peak_bytes")),
                                 seconds("run_seconds"),
                                 seconds("run_seconds_low") + " to " + seconds("run_seconds_high"),
                                 amount("device_hours"),
                                 amount("cost")};
  if (has_bf16)
    cells.push_back(row.at("cost").is_null() ? seconds("bf16_run_seconds") : amount("bf16_cost"));
  cells.push_back(percent(row.at("idle_share")) + (remedy.empty() ? "" : " (" + remedy + ")"));
  cells.push_back(plain(row.at("layout")) + (row.at("fits").get<bool>() ? "" : " DOES NOT FIT") +
                  (row.value("recommended", false) ? " RECOMMENDED" : ""));
  return cells;
}

}  // namespace

std::string sweep_csv(const Json& rows) {
  std::vector<std::string> columns(kColumns.begin(), kColumns.end());
  const Json& keys = rows.at(0).at("sweep");
  std::erase_if(columns, [&](const std::string& name) { return keys.contains(name); });
  std::string text;
  for (const auto& item : keys.items()) text += csv_text(item.key()) + ',';
  text += join(columns, ",") + '\n';
  for (const Json& row : rows) {
    std::vector<std::string> fields;
    for (const Json& value : row.at("sweep")) fields.push_back(csv_field(value));
    for (const std::string& name : columns) fields.push_back(csv_field(row.value(name, Json())));
    text += join(fields, ",") + '\n';
  }
  return text;
}

std::string sweep_text(const Json& rows) {
  const bool has_bf16 =
      std::ranges::any_of(rows, [](const Json& row) { return row.contains("bf16_run_seconds"); });
  std::vector<std::vector<std::string>> table{{"row"}};
  for (const auto& item : rows.at(0).at("sweep").items()) table[0].push_back(item.key());
  const size_t keys = table[0].size();
  table[0].insert(table[0].end(), {"devices", "step", "images/s", "peak memory", "run", "its range",
                                   "device-hours", "cost"});
  if (has_bf16) table[0].emplace_back("in bf16");
  table[0].insert(table[0].end(), {"idle", "layout"});
  for (const Json& row : rows) {
    std::vector<std::string> line{std::to_string(table.size())};
    for (const Json& value : row.at("sweep")) line.push_back(plain(value));
    if (row.contains("refusal")) {
      line.resize(table[0].size() - 1, "-");
      line.push_back(row.at("refusal"));
    } else {
      std::ranges::move(figures_of(row, has_bf16), std::back_inserter(line));
    }
    table.push_back(std::move(line));
  }
  std::string text = format_table(
      table, std::string(keys, 'l') + std::string(table[0].size() - keys - 2, 'r') + "ll");
  for (const std::string& note : sweep_notes(rows)) text += note + '\n';
  return text;
}

std::vector<std::string> sweep_notes(const Json& rows) {
  std::vector<std::pair<std::string, std::vector<int>>> remarks;
  int number = 0;
  int answered = 0;
  const auto add = [&](const std::string& text) {
    auto found = std::ranges::find(remarks, text, [](const auto& remark) { return remark.first; });
    (found != remarks.end() ? *found : remarks.emplace_back(text, std::vector<int>()))
        .second.push_back(number);
  };
  for (const Json& row : rows) {
    ++number;
    answered += row.contains("refusal") ? 0 : 1;
    for (const Json& warning : row.value("warnings", Json::array())) add(warning);
    for (const Json& part : row.value("not_validated", Json::array()))
      add("not validated: " + plain(part));
  }
  std::vector<std::string> notes;
  if (rows.at(0).contains("recommendation")) notes.push_back(rows[0]["recommendation"]);
  for (const auto& [text, numbers] : remarks) {
    notes.push_back(
        count_of(numbers) == answered
            ? fmt::format("All rows: {}.", text)
            : fmt::format("Row{} {}: {}.", numbers.size() > 1 ? "s" : "", as_runs(numbers), text));
  }
  return notes;
}

}  // namespace isotrain
