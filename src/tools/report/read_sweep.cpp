#include "tools/report/read_sweep.h"

#include <nlohmann/json.hpp>

#include <fstream>

#include "base/errors.h"

namespace isotrain {

std::vector<SweepPoint> read_sweep(const Path& path) {
  using OrderedJson = nlohmann::ordered_json;
  // A trace, which may be large, is an object, and is not kept.
  const OrderedJson rows = OrderedJson::parse(
      std::ifstream(path),
      [](int depth, OrderedJson::parse_event_t event, const OrderedJson& /*value*/) {
        return depth < 8 && (depth > 0 || event != OrderedJson::parse_event_t::object_start);
      },
      false);
  std::vector<SweepPoint> points;
  if (!rows.is_array() || rows.empty() || !rows[0].contains("sweep")) return points;
  try {
    for (const OrderedJson& row : rows) {
      SweepPoint& point = points.emplace_back();
      for (const auto& [key, value] : row.at("sweep").items())
        point.values.emplace_back(key, value.is_string() ? value.get<std::string>() : value.dump());
      point.layout = row.at(row.contains("refusal") ? "refusal" : "layout");
      point.fits = row.at("fits");
      if (!point.fits) continue;
      point.devices = row.at("devices");
      point.images_per_second = row.at("images_per_second");
      point.run_seconds = row.at("run_seconds");
      point.device_hours = row.at("device_hours");
      if (!row.at("cost").is_null()) point.cost = row.at("cost").get<double>();
    }
  } catch (const OrderedJson::exception& error) {
    refuse("{} is a damaged sweep ({}); run iso-sim --sweep again", path.string(), error.what());
  }
  return points;
}

}  // namespace isotrain
