#include <algorithm>

#include "base/text.h"
#include "sim/output/report.h"
#include "tools/report/chart.h"
#include "tools/report/sections.h"

namespace isotrain {
namespace {

using Points = std::vector<SweepPoint>;

/// With `all`, also the values that only set the number of devices.
std::string name_of(const SweepPoint& point, bool all) {
  std::vector<std::string> parts;
  for (const auto& [key, value] : point.values) {
    if (all || (key != "nodes" && key != "ranks" && key != "dp"))
      parts.push_back(fmt::format("{:.40}={:.60}", key, value));
  }
  return join(parts, ", ");
}

/// A curve for each combination of the other values, for as many as there are colours.
std::vector<Series> curves(Points points, const std::function<Point(const SweepPoint&)>& place) {
  std::erase_if(points, [](const SweepPoint& point) { return !point.fits; });
  std::vector<Series> all;
  for (const SweepPoint& point : points) {
    const std::string name = name_of(point, false);
    if (std::ranges::count(all, name, &Series::name) == 0)
      all.push_back({name, all.size() < kMostCurves ? fmt::format("c{}", all.size()) : "none"});
  }
  std::ranges::sort(points, {}, [&](const SweepPoint& point) { return place(point).x; });
  for (const SweepPoint& point : points) {
    Series& series = *std::ranges::find(all, name_of(point, false), &Series::name);
    series.line.push_back(place(point));
    series.dots.push_back(place(point));
    series.dot_names.push_back(name_of(point, true));
  }
  return all;
}

Html charts(const Points& points) {
  const bool priced = std::ranges::all_of(
      points, [](const SweepPoint& point) { return !point.fits || point.cost; });
  const std::vector<Series> scaling = curves(points, [](const SweepPoint& point) {
    return Point{static_cast<double>(point.devices), point.images_per_second};
  });
  const std::vector<Series> cost = curves(points, [&](const SweepPoint& point) {
    return Point{point.run_seconds / 3600, priced ? point.cost.value_or(0) : point.device_hours};
  });
  std::vector<std::pair<std::string, std::string>> names;
  for (const Series& series : scaling) {
    if (!series.name.empty() && series.colour != "none")
      names.emplace_back(series.colour, series.name);
  }
  return markup("{}<div class=\"charts\">{}{}</div>", legend(names),
                chart("Scaling", scaling, {"devices", format_amount, false, true},
                      {"images a second", format_amount}),
                chart("Cost of the run", cost, {"hours", format_amount},
                      {priced ? "cost" : "device-hours", format_amount}));
}

Html rows_of(const Points& points) {
  const bool has_bf16 =
      std::ranges::any_of(points, [](const SweepPoint& point) { return !point.in_bf16.empty(); });
  std::vector<std::vector<Html>> rows{{"row", "point", "devices", "images/s", "run", "its range",
                                       "device-hours", "cost", has_bf16 ? "in bf16" : "", "idle",
                                       "layout"}};
  for (const SweepPoint& point : points) {
    const auto shown = [&](const std::string& text) { return Html(point.fits ? text : "-"); };
    rows.push_back({std::to_string(rows.size()),
                    point.is_recommended ? markup("<b>{}: recommended</b>", name_of(point, true))
                                         : name_of(point, true),
                    shown(std::to_string(point.devices)),
                    shown(format_amount(point.images_per_second)),
                    shown(format_seconds(point.run_seconds)), point.run_range,
                    shown(format_amount(point.device_hours)),
                    point.cost ? format_amount(*point.cost) : "-", point.in_bf16, point.idle,
                    markup("<span class=\"prose\">{}{}</span>",
                           point.fits ? "" : "does not run: ", point.layout)});
  }
  return table(rows, "rlrrrrrrrll");
}

Html details_of(const Points& points) {
  Html all;
  for (int row = 1; const SweepPoint& point : points) {
    if (!point.summary.empty())
      all += markup("<details{}><summary>Row {}: {}</summary>\n{}</details>\n",
                    point.is_recommended ? " open" : "", row, name_of(point, true),
                    summary_table(point.summary));
    ++row;
  }
  return all;
}

}  // namespace

Html sweep_section(const std::vector<Entry>& entries) {
  Html body;
  for (const Entry& entry : entries) {
    if (entry.sweep.empty()) continue;
    Html notes;
    for (const std::string& note : entry.sweep.notes) notes += markup("<p>{}</p>\n", note);
    const Points& points = entry.sweep.points;
    body += markup("<h3>{}</h3>{}{}{}{}\n", entry.name, charts(points), rows_of(points), notes,
                   details_of(points));
  }
  return section("sweep", "Sweep", "Predicted, for each combination of the swept values.", body);
}

}  // namespace isotrain
