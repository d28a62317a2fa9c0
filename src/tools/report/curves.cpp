#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "tools/check/recorded.h"
#include "tools/report/chart.h"
#include "tools/report/sections.h"

namespace isotrain {
namespace {

constexpr size_t kLongestName = 60;

using Reading = std::function<double(const Log& log, size_t index)>;

bool is_drawn(const Entry& entry) { return entry.colour != "none"; }

double ratio(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

/// A line over the steps, and dots at the evaluations.
Series series_of(const Entry& run, const Log& log, const Reading& of_step,
                 const Reading& of_test = {}) {
  // A name is repeated in every hint.
  Series series{fmt::format("{:.{}}", run.name, kLongestName), run.colour};
  series.line.reserve(log.steps());
  for (int64_t i = 0; i < log.steps(); ++i)
    series.line.push_back({static_cast<double>(i + 1), of_step(log, i)});
  for (int64_t i = 0; of_test && i < log.evaluations(); ++i)
    series.dots.push_back({static_cast<double>(log.eval.step[i]), of_test(log, i)});
  return series;
}

std::vector<Series> each_run(const std::vector<Entry>& entries, const Reading& of_step,
                             const Reading& of_test = {}) {
  std::vector<Series> all;
  for (const Entry& run : entries) {
    if (run.log && is_drawn(run)) all.push_back(series_of(run, *run.log, of_step, of_test));
  }
  return all;
}

/// How far each run that is not identical is from its reference.
std::vector<Series> drift(const std::vector<Entry>& entries,
                          std::vector<double> Log::Train::* column) {
  std::vector<Series> all;
  for (const Entry& run : entries) {
    if (!run.log || !is_drawn(run) || !run.reference || run.comparison.identical) continue;
    const std::optional<Log>& reference = entries[*run.reference].log;
    if (!reference || reference->steps() != run.log->steps()) continue;
    const std::vector<double>& expected = reference->train.*column;
    all.push_back(series_of(run, *run.log, [&](const Log& log, size_t i) {
      return relative_difference((log.train.*column)[i], expected[i]);
    }));
  }
  return all;
}

/// The same for all weights of a recorded run.
std::vector<Series> weight_drift(const std::vector<Entry>& entries) {
  std::vector<Series> all;
  for (const Entry& run : entries) {
    if (!run.log || !run.log->is_recorded() || !is_drawn(run) || !run.reference ||
        run.comparison.identical)
      continue;
    const std::optional<Log>& reference = entries[*run.reference].log;
    if (!reference) continue;
    all.push_back(series_of(run, *run.log, [&](const Log& log, size_t i) {
      const auto steps = static_cast<int64_t>(i + 1);
      return steps <= reference->steps() ? weight_distance(*reference, log, steps) : 0;
    }));
  }
  return all;
}

/// Logarithmic where the values span so much that most would lie flat on the axis.
ChartAxis fitting_axis(const std::vector<Series>& all, std::string title) {
  double low = HUGE_VAL;
  double high = 0;
  for (const Series& series : all) {
    for (const Point& point : series.line) {
      if (!std::isfinite(point.y)) continue;
      low = std::min(low, point.y);
      high = std::max(high, point.y);
    }
  }
  const bool logarithmic = low > 0 && high > 30 * low;
  if (logarithmic) title += title.empty() ? "logarithmic" : "; logarithmic";
  return {std::move(title), [](double value) { return fmt::format("{:.4g}", value); }, logarithmic};
}

}  // namespace

void assign_colours(std::vector<Entry>& entries) {
  std::vector<Entry*> runs;
  for (Entry& entry : entries) {
    if (entry.log) runs.push_back(&entry);
  }
  std::ranges::stable_partition(runs, [](const Entry* run) { return !run->comparison.identical; });
  runs.resize(std::min(count_of(runs), kMostCurves));
  std::ranges::sort(runs);
  for (int i = 0; i < count_of(runs); ++i) runs[i]->colour = fmt::format("c{}", i);
}

Html curves_section(const std::vector<Entry>& entries) {
  const ChartAxis steps{.title = "step",
                        .format = [](double step) { return fmt::format("{:.0f}", step); },
                        .whole_numbers = true};
  Html charts;
  const auto add = [&](const char* title, const char* note, const std::vector<Series>& series) {
    charts += chart(title, series, steps, fitting_axis(series, note));
  };
  add("Loss", "lines are training, dots are the test split",
      each_run(
          entries, [](const Log& log, size_t i) { return log.train.loss[i]; },
          [](const Log& log, size_t i) { return log.eval.loss[i]; }));
  charts += chart(
      "Accuracy",
      each_run(
          entries,
          [](const Log& log, size_t i) {
            return log.is_recorded() ? NAN : ratio(log.train.correct[i], log.train.samples[i]);
          },
          [](const Log& log, size_t i) { return ratio(log.eval.correct[i], log.eval.samples[i]); }),
      steps, {"", [](double share) { return fmt::format("{:.4g}%", 100 * share); }});
  const ChartAxis apart{"relative to the reference; equal values leave a gap",
                        [](double value) { return fmt::format("{:.2g}", value); }, true};
  charts += chart("Distance of the weights", weight_drift(entries), steps, apart);
  charts += chart("Difference in loss", drift(entries, &Log::Train::loss), steps, apart);
  charts +=
      chart("Difference in gradient norm", drift(entries, &Log::Train::grad_norm), steps, apart);
  const bool has_recorded = std::ranges::any_of(
      entries, [](const Entry& run) { return run.log && run.log->is_recorded(); });
  add("Gradient norm", has_recorded ? "of a recorded run, after clipping" : "before clipping",
      each_run(entries, [](const Log& log, size_t i) { return log.train.grad_norm[i]; }));
  add("Step time", "in milliseconds",
      each_run(entries, [](const Log& log, size_t i) { return 1e3 * log.train.step_seconds[i]; }));
  if (charts.empty()) return {};

  std::vector<std::pair<std::string, std::string>> keys;
  int left_out = 0;
  for (const Entry& run : entries) {
    if (is_drawn(run)) keys.emplace_back(run.colour, run.name);
    left_out += run.log && !is_drawn(run) ? 1 : 0;
  }
  Html lead =
      "Runs that coincide take turns along one line. A long run shows its mean and its range.";
  if (left_out > 0)
    lead += markup(" For want of colours, {} left out.",
                   counted(left_out, "run") + (left_out == 1 ? " is" : " are"));
  return section("curves", "Curves", lead,
                 markup("{}<div class=\"charts\">\n{}</div>\n", legend(keys), charts));
}

}  // namespace isotrain
