#include <algorithm>

#include "base/text.h"
#include "io/log_figures.h"
#include "tools/report/sections.h"

namespace isotrain {
namespace {

using Rows = std::vector<std::vector<Html>>;

constexpr size_t kOpenTimelines = 3;
constexpr size_t kMostTimelines = 8;
constexpr size_t kMostStages = 8;

constexpr std::array<const char*, kMemoryKinds.size()> kMemoryLabels{
    "weights", "gradients", "optimizer", "activations", "workspace", "runtime", "host"};

double real(int64_t bytes) { return static_cast<double>(bytes); }

Html error_of(double predicted, double measured) {
  return measured > 0 ? percent_error(predicted, measured) : "-";
}

double measured_seconds(const Entry& entry) {
  return entry.log && entry.log->steps() > 0 ? median_step_seconds(*entry.log) : 0;
}

/// The width of the bars of one job: the largest `size` among its entries.
double largest_in_job(const std::vector<Entry>& entries, const std::string& job,
                      double (*size)(const Entry&, const PredictionSummary&)) {
  double largest = 0;
  for (const Entry& entry : entries) {
    if (entry.prediction && entry.prediction->job == job)
      largest = std::max(largest, size(entry, *entry.prediction));
  }
  return largest;
}

double longer_step(const Entry& entry, const PredictionSummary& prediction) {
  return entry.prediction_is_generic
             ? 0
             : std::max(prediction.chosen.step_seconds, measured_seconds(entry));
}

double predicted_peak(const Entry& /*entry*/, const PredictionSummary& prediction) {
  return real(prediction.chosen.peak_bytes);
}

Html timelines_of(const Entry& entry) {
  const bool generic = entry.prediction_is_generic;
  const double seconds =
      std::max(entry.measured ? entry.measured->seconds() : 0,
               entry.prediction && !generic ? entry.prediction->timeline.seconds() : 0);
  Html drawn;
  if (entry.measured) {
    drawn += markup("<h4>Measured: {}</h4>{}", format_seconds(entry.measured->seconds()),
                    entry.measured->draw(seconds));
  }
  if (entry.prediction) {
    const Timeline& timeline = entry.prediction->timeline;
    drawn += markup("<h4>{} {}: {}</h4>{}",
                    generic ? "Not measured, but simulated on the preset" : "Predicted for",
                    entry.prediction->cluster, format_seconds(timeline.seconds()),
                    timeline.draw(generic ? timeline.seconds() : seconds));
  }
  return drawn;
}

std::vector<Html> memory_cells(const PredictionSummary::Stage& stage, double fullest) {
  // The host's bytes come last, and are part of the peak only on a CPU.
  std::vector<BarPart> parts;
  std::vector<Html> cells;
  double room = real(stage.peak_bytes);
  for (size_t i = 0; i < kMemoryKinds.size(); ++i) {
    const int64_t bytes = stage.bytes.at(i);
    parts.push_back({kMemoryKinds.at(i), std::min(real(bytes), room) / fullest,
                     fmt::format("{}: {}", kMemoryLabels.at(i), format_bytes(bytes))});
    room -= real(bytes);
    cells.emplace_back(format_bytes(bytes));
  }
  cells.insert(cells.begin(), {bar(parts), markup("<b>{}</b>", format_bytes(stage.peak_bytes))});
  return cells;
}

}  // namespace

Html time_legend() {
  std::vector<std::pair<std::string, std::string>> keys;
  keys.reserve(kPartNames.size());
  for (const char* part : kPartNames) keys.emplace_back(part, part);
  return legend(keys);
}

Html time_bar(const PredictionSummary::Candidate& step, double seconds) {
  std::vector<BarPart> parts;
  parts.reserve(kPartNames.size());
  for (size_t i = 0; i < kPartNames.size(); ++i) {
    parts.push_back({kPartNames.at(i), step.seconds.at(i) / seconds,
                     fmt::format("{}: {}, {}", kPartNames.at(i), format_seconds(step.seconds.at(i)),
                                 percent(step.seconds.at(i) / step.step_seconds))});
  }
  return bar(parts);
}

Html summary_table(const std::vector<std::vector<std::string>>& lines) {
  Html rows;
  for (const std::vector<std::string>& line : lines)
    rows += markup("<tr><th>{}</th><td>{}</td></tr>\n", line[0], line[1]);
  return markup("<table class=\"summary\">\n{}</table>\n", rows);
}

Html summaries_section(const std::vector<Entry>& entries) {
  Html body;
  for (const Entry& entry : entries) {
    if (!entry.prediction || entry.prediction_is_generic || entry.prediction->summary.empty())
      continue;
    body += markup("<details{}><summary>{}</summary>\n{}</details>\n",
                   body.empty() && !entry.is_run() ? " open" : "", label_of(entry),
                   summary_table(entry.prediction->summary));
  }
  return section("forecast", "Forecast",
                 "The step and the whole run, with how far they can be trusted.", body);
}

Html predictions_section(const std::vector<Entry>& entries) {
  Rows rows{{"run", "step: predicted above, measured below", "predicted", "measured", "error",
             "predicted memory", "measured", "error"}};
  bool any_measured = false;
  for (const Entry& entry : entries) {
    if (!entry.prediction || entry.prediction_is_generic) continue;
    const PredictionSummary::Candidate& step = entry.prediction->chosen;
    const double seconds = measured_seconds(entry);
    const int64_t bytes = entry.log ? peak_bytes(*entry.log) : 0;
    any_measured |= seconds > 0;
    const double slowest = largest_in_job(entries, entry.prediction->job, longer_step);
    Html bars = time_bar(step, slowest);
    if (seconds > 0) bars += bar({{"measured", seconds / slowest}});
    rows.push_back({label_of(entry), bars, format_seconds(step.step_seconds),
                    seconds > 0 ? format_seconds(seconds) : "-",
                    error_of(step.step_seconds, seconds), format_bytes(step.peak_bytes),
                    bytes > 0 ? format_bytes(bytes) : "-",
                    error_of(real(step.peak_bytes), real(bytes))});
  }
  if (rows.size() == 1) return {};
  if (!any_measured) {
    for (std::vector<Html>& row : rows) row = {row[0], row[1], row[2], row[5]};
    rows[0] = {"layout", "", "step", "peak memory"};
  }
  return section("predictions", any_measured ? "Predicted against measured" : "Predicted step",
                 "A predicted step is split into what its ranks do, on average. Communication is "
                 "the part that compute does not hide.",
                 markup("{}{}", time_legend(), table(rows, "lwrrrrrr")));
}

Html timelines_section(const std::vector<Entry>& entries) {
  const auto stages = [](const Entry* entry) {
    return std::max(entry->measured ? entry->measured->stages() : 0,
                    entry->prediction ? entry->prediction->timeline.stages() : 0);
  };
  std::vector<const Entry*> shown;
  for (const Entry& entry : entries) {
    if (stages(&entry) > 0) shown.push_back(&entry);
  }
  if (shown.empty()) return {};
  std::ranges::stable_sort(shown, std::greater(), stages);
  Html lead =
      "One step on the first rank of each stage. Numbers are microbatches, and gaps are waits.";
  if (shown.size() > kMostTimelines) {
    lead += markup(" These are the {} longest pipelines of {}.", kMostTimelines, shown.size());
    shown.resize(kMostTimelines);
  }
  Html body = Timeline::key();
  for (size_t i = 0; i < shown.size(); ++i) {
    const bool open = i == 0 || (i < kOpenTimelines && stages(shown[i]) > 1);
    body += markup("<details{}><summary>{}</summary>\n{}</details>\n", open ? " open" : "",
                   label_of(*shown[i]), timelines_of(*shown[i]));
  }
  return section("timeline", "Pipeline timeline", lead, body);
}

Html memory_section(const std::vector<Entry>& entries) {
  Rows rows{{"run", "stage", "", "peak"}};
  for (size_t i = 0; i < kMemoryKinds.size(); ++i)
    rows[0].push_back(markup("{}{}", swatch(kMemoryKinds.at(i)), kMemoryLabels.at(i)));
  for (const Entry& entry : entries) {
    if (!entry.prediction) continue;
    const std::vector<PredictionSummary::Stage>& stages = entry.prediction->stages;
    const double fullest = largest_in_job(entries, entry.prediction->job, predicted_peak);
    const auto largest =
        std::ranges::max_element(stages, {}, &PredictionSummary::Stage::peak_bytes);
    for (auto stage = stages.begin(); stage != stages.end(); ++stage) {
      const bool each = stages.size() <= kMostStages;
      if (!each && stage != largest) continue;
      std::vector<Html> row = memory_cells(*stage, fullest);
      row.insert(row.begin(), {stage == stages.begin() || !each ? label_of(entry) : Html(),
                               std::to_string(stage - stages.begin())});
      rows.push_back(std::move(row));
    }
  }
  return section("memory", "Memory by kind",
                 "What the plan gives the fullest rank of each stage, and of a long pipeline's "
                 "fullest stage. The runtime's share is the cluster's estimate. The host's is part "
                 "of the peak only on a CPU.",
                 rows.size() > 1 ? table(rows, "lrwrrrrrrrr") : Html());
}

}  // namespace isotrain
