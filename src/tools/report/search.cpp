#include <algorithm>

#include "base/text.h"
#include "sim/output/shortlist.h"
#include "tools/report/chart.h"
#include "tools/report/sections.h"

namespace isotrain {
namespace {

constexpr size_t kMostPlotted = 300;

Html search_chart(const PredictionSummary& prediction) {
  std::vector<Series> series{{"", "none"}, {"", "c0"}};
  for (const PredictionSummary::Candidate& each : prediction.search) {
    Series& group = series.at(&each == prediction.search.data() ? 1 : 0);
    if (!each.fits || group.dots.size() == kMostPlotted) continue;
    group.dots.push_back({static_cast<double>(each.peak_bytes) / 0x1p30, each.images_per_second});
    group.dot_names.push_back(fmt::format("{:.100}", each.layout));
  }
  const auto number = [](double value) { return fmt::format("{:.6g}", value); };
  return chart("Images a second", series, {"peak GiB", number}, {"the best is blue", number});
}

Html ranking(const std::vector<PredictionSummary::Candidate>& all) {
  std::vector<Contender> contenders;
  contenders.reserve(all.size());
  for (const PredictionSummary::Candidate& each : all)
    contenders.push_back({each.layout, each.fits, each.step_seconds});
  const std::vector<size_t> places = shortlist(contenders);
  double slowest = 0;
  for (const size_t place : places) slowest = std::max(slowest, all[place].step_seconds);
  std::vector<std::vector<Html>> rows{
      {"place", "layout", "step", "", "images/s", "peak memory", "why it lost"}};
  for (const size_t place : places) {
    const PredictionSummary::Candidate& each = all[place];
    rows.push_back({std::to_string(place + 1),
                    markup("<span class=\"name\"><span>{}</span></span>", each.layout),
                    each.fits ? format_seconds(each.step_seconds) : "-", time_bar(each, slowest),
                    each.fits ? markup("{:.1f}", each.images_per_second) : "-",
                    each.peak_bytes > 0 ? format_bytes(each.peak_bytes) : "-",
                    markup("<span class=\"prose\">{}</span>", each.why_it_lost)});
  }
  return table(rows, "rlrwrrl");
}

}  // namespace

Html search_section(const std::vector<Entry>& entries) {
  Html body;
  for (const Entry& entry : entries) {
    if (!entry.prediction || entry.prediction->search.empty()) continue;
    const PredictionSummary& prediction = *entry.prediction;
    Html faster;
    for (const std::string& job : prediction.faster_jobs)
      faster += markup("<p><code>{}</code></p>", job);
    if (!faster.empty()) {
      faster = markup(
          "<figure><figcaption>Faster jobs <small>by the roofline; they change the "
          "results</small></figcaption>{}</figure>",
          faster);
    }
    body +=
        markup("<h3>{} of {}: {} tried, of which {} fit</h3>{}{}<div class=\"charts\">{}{}</div>\n",
               counted(prediction.ranks, "rank"), prediction.cluster,
               counted(count_of(prediction.search), "layout"),
               std::ranges::count(prediction.search, true, &PredictionSummary::Candidate::fits),
               time_legend(), ranking(prediction.search), search_chart(prediction), faster);
  }
  return section("search", "Search", "The leaders, and the best of each way to split the ranks.",
                 body);
}

}  // namespace isotrain
