#include "tools/report/timeline.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/integers.h"
#include "base/text.h"
#include "tools/report/chart.h"

namespace isotrain {
namespace {

constexpr int kColumns = 1020;
constexpr int kLabelWidth = 62;
constexpr int kTrackHeight = 34;
constexpr int64_t kMostTracks = 16;
constexpr size_t kMostBars = 128;

struct Kind {
  std::string_view body;
  const char* colour;
  const char* label;
};

constexpr std::array<Kind, 6> kKinds{{
    {"forward", "forward", "forward"},
    {"backward", "backward", "backward"},
    {"input_gradient", "backward", "input gradient"},
    {"weight_gradient", "deferred", "weight gradient"},
    {"", "optimizer", "optimizer"},
    {"", "communication", "message or copy, with its wait"},
}};
constexpr size_t kOptimizer = 4;
constexpr size_t kTransfer = 5;

/// Columns in which one thing takes most of the time.
struct Bar {
  std::pair<size_t, int64_t> what;  ///< the kind and the microbatch
  int first = 0;
  int count = 0;
};

std::vector<Bar> bars_at(const std::vector<Timeline::Task>& tasks, double seconds, int grain) {
  const int cells = kColumns / grain;
  std::vector<std::map<std::pair<size_t, int64_t>, double>> shares(cells);
  for (const Timeline::Task& task : tasks) {
    const double begin = task.begin / seconds * cells;
    const double end = std::min<double>(task.end / seconds * cells, cells);
    for (int i = static_cast<int>(std::min(begin, end)); i < end; ++i)
      shares[i][{task.kind, task.microbatch}] +=
          std::min(end, i + 1.0) - std::max<double>(begin, i);
  }
  std::vector<Bar> bars;
  for (int i = 0; i < cells; ++i) {
    double busy = 0;
    for (const auto& [what, share] : shares[i]) busy += share;
    if (busy < 0.4) continue;
    const auto most =
        std::ranges::max_element(shares[i], {}, [](const auto& entry) { return entry.second; });
    if (bars.empty() || bars.back().what != most->first ||
        bars.back().first + bars.back().count != i * grain)
      bars.push_back({most->first, i * grain, 0});
    bars.back().count += grain;
  }
  return bars;
}

/// As finely as `kMostBars` allows.
std::vector<Bar> bars_of(const std::vector<Timeline::Task>& tasks, double seconds) {
  for (const int grain : {1, 2, 4, 6}) {
    if (std::vector<Bar> bars = bars_at(tasks, seconds, grain); bars.size() <= kMostBars)
      return bars;
  }
  return bars_at(tasks, seconds, 10);
}

Html draw_work(const Bar& bar, int top, double seconds) {
  const auto [kind, microbatch] = bar.what;
  const std::string number = microbatch < 0 ? "" : std::to_string(microbatch);
  Html drawn = markup(
      R"(<rect class="task {}" x="{}" y="{}" width="{}" height="22"><title>{} {}: {}</title></rect>)",
      kKinds.at(kind).colour, kLabelWidth + bar.first, top, bar.count, kKinds.at(kind).label,
      number, format_seconds(seconds * bar.count / kColumns));
  if (!number.empty() && bar.count >= 3 + 7 * count_of(number)) {
    drawn += markup(R"(<text class="on-task" x="{}" y="{}">{}</text>)",
                    kLabelWidth + bar.first + bar.count / 2.0, top + 15, number);
  }
  return drawn;
}

}  // namespace

void Timeline::add(int64_t stage, std::string_view stream, std::string_view body,
                   int64_t microbatch, double begin_seconds, double end_seconds) {
  if (!std::isfinite(begin_seconds + end_seconds) || begin_seconds < 0 ||
      end_seconds <= begin_seconds)
    return;
  seconds_ = std::max(seconds_, end_seconds);
  Track& track = lanes_[stage];
  if (!stream.starts_with("compute") && stream != "host") {
    track.transfers.push_back({kTransfer, -1, begin_seconds, end_seconds});
    return;
  }
  const auto* const named =
      std::find_if(kKinds.begin(), kKinds.begin() + kOptimizer,
                   [&](const Kind& kind) { return body.starts_with(kind.body); });
  const size_t kind = microbatch < 0 || stream == "host" ? kOptimizer : named - kKinds.begin();
  track.work.push_back({kind, kind == kOptimizer ? -1 : microbatch, begin_seconds, end_seconds});
}

Html Timeline::draw(double seconds) const {
  const int64_t stride = std::max<int64_t>(ceil_div(stages(), kMostTracks), 1);
  Html drawn;
  int top = 0;
  for (int64_t index = 0; const auto& [stage, track] : lanes_) {
    if (index++ % stride != 0) continue;
    drawn += markup(R"(<text x="0" y="{}">stage {}</text>)"
                    R"(<rect class="track" x="{}" y="{}" width="{}" height="22"/>)",
                    top + 15, stage, kLabelWidth, top, kColumns);
    for (const Bar& bar : bars_of(track.work, seconds)) drawn += draw_work(bar, top, seconds);
    std::string path;
    for (const Bar& bar : bars_of(track.transfers, seconds))
      path += fmt::format("M{} {}h{}", kLabelWidth + bar.first, top + 26, bar.count);
    drawn += markup("<path class=\"transfers communication\" d=\"{}\"/>\n", Html::trusted(path));
    top += kTrackHeight;
  }
  const auto [unit, in_seconds] = seconds < 2 ? std::pair("ms", 1e-3) : std::pair("s", 1.0);
  for (const double time : round_values(0, seconds, 8)) {
    drawn +=
        markup(R"(<path class="axis" d="M{0:.1f} {1}v4"/>)"
               R"(<text class="middle" x="{0:.1f}" y="{2}">{3:g} {4}</text>)",
               kLabelWidth + time / seconds * kColumns, top - 2, top + 14, time / in_seconds, unit);
  }
  return markup(
      "<div class=\"scroll\"><svg class=\"timeline\" viewBox=\"0 0 {} {}\" role=\"img\" "
      "aria-label=\"timeline\">\n{}</svg></div>\n",
      kLabelWidth + kColumns + 22, top + 20, drawn);
}

Html Timeline::key() {
  std::vector<std::pair<std::string, std::string>> entries;
  for (const Kind& kind : kKinds) {
    if (entries.empty() || entries.back().first != kind.colour)
      entries.emplace_back(kind.colour, kind.label);
  }
  return legend(entries);
}

}  // namespace isotrain
