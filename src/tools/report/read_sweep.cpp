#include "tools/report/read_sweep.h"

#include <nlohmann/json.hpp>

#include <fstream>
#include <set>

#include "base/errors.h"
#include "base/text.h"
#include "config/cli/json_text.h"
#include "sim/output/report.h"
#include "sim/output/sweep_table.h"
#include "tools/report/prediction_summary.h"

namespace isotrain {

namespace {

using OrderedJson = nlohmann::ordered_json;

void read_figures(const OrderedJson& row, SweepPoint& point) {
  point.devices = row.at("devices");
  point.images_per_second = row.at("images_per_second");
  point.run_seconds = row.at("run_seconds");
  point.device_hours = row.at("device_hours");
  if (!row.at("cost").is_null()) point.cost = row.at("cost").get<double>();
  if (row.contains("run_seconds_low"))
    point.run_range = format_seconds(row.at("run_seconds_low")) + " to " +
                      format_seconds(row.at("run_seconds_high"));
  if (row.contains("idle_share"))
    point.idle = percent(row.at("idle_share")) + ' ' + row.at("idle_remedy").get<std::string>();
  if (row.contains("bf16_run_seconds"))
    point.in_bf16 = point.cost ? format_amount(row.at("bf16_cost"))
                               : format_seconds(row.at("bf16_run_seconds"));
  point.is_recommended = row.value("recommended", false);
}

std::map<std::string, std::string> shared_by(const OrderedJson& rows) {
  std::map<std::string, std::string> shared;
  for (const char* key : {"model", "precision", "batch_size", "per_device_hour"}) {
    std::set<std::string> values;
    for (const OrderedJson& row : rows) {
      if (const OrderedJson value = row.value(key, OrderedJson()); !value.is_null())
        values.insert(value.is_string() ? value.get<std::string>() : json_text(value));
    }
    if (values.size() == 1) shared[replace_all(key, "_", "-")] = *values.begin();
  }
  return shared;
}

}  // namespace

SweepSummary read_sweep(const Path& path) {
  // A trace, which may be large, is an object, and is not kept.
  const OrderedJson rows = OrderedJson::parse(
      std::ifstream(path),
      [](int depth, OrderedJson::parse_event_t event, const OrderedJson& /*value*/) {
        return depth < 8 && (depth > 0 || event != OrderedJson::parse_event_t::object_start);
      },
      false);
  SweepSummary sweep;
  if (!rows.is_array() || rows.empty() || !rows[0].contains("sweep")) return sweep;
  try {
    for (const OrderedJson& row : rows) {
      SweepPoint& point = sweep.points.emplace_back();
      for (const auto& [key, value] : row.at("sweep").items())
        point.values.emplace_back(key,
                                  value.is_string() ? value.get<std::string>() : json_text(value));
      point.layout = row.at(row.contains("refusal") ? "refusal" : "layout");
      point.fits = row.at("fits");
      point.summary = lines_of(nlohmann::json(row));
      if (point.fits) read_figures(row, point);
    }
    sweep.notes = sweep_notes(rows);
    sweep.shared = shared_by(rows);
  } catch (const OrderedJson::exception& error) {
    refuse("{} is a damaged sweep ({}); run iso-sim --sweep again", path.string(), error.what());
  }
  return sweep;
}

}  // namespace isotrain
