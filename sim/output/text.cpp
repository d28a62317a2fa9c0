#include "base/text.h"

#include <fmt/format.h>

#include <numeric>

#include "compiler/print.h"
#include "sim/output/report.h"
#include "sim/output/shortlist.h"

namespace isotrain {

namespace {

using Rows = std::vector<std::vector<std::string>>;

constexpr size_t kLongestLayout = 64;

std::string sources_text(const Forecast& forecast) {
  const std::array<const char*, kSourceNames.size()> phrases{
      "measured", "scaled from measured sizes", "from the roofline"};
  std::vector<std::string> parts;
  const auto shares = forecast.source_shares();
  for (size_t i = 0; i < shares.size(); ++i) {
    if (shares.at(i) > 0) parts.push_back(percent(shares.at(i)) + ' ' + phrases.at(i));
  }
  return join(parts, ", ") +
         (forecast.anchored ? "; all scaled to the one device's throughput" : "");
}

std::string summary(const Forecast& forecast) {
  const Plan& plan = forecast.plan;
  const Prediction& prediction = forecast.prediction;
  std::vector<std::string> parts;
  for (size_t i = 0; i < kPartNames.size(); ++i) {
    if (static_cast<Part>(i) == Part::Input && forecast.cluster.host.sample_us == 0) continue;
    parts.push_back(fmt::format("{}{} {}",
                                static_cast<Part>(i) == Part::Communication ? "exposed " : "",
                                kPartNames.at(i), format_seconds(prediction.seconds.at(i))));
  }
  Rows rows{{"layout", fmt::format("{}: {} on {} of {}", to_string(plan.layout),
                                   counted(plan.mesh().ranks(), "rank"),
                                   counted(prediction.nodes, "node"), forecast.cluster.name)},
            {"step", fmt::format("{}, {:.1f} images/s, {} of the peak FLOP/s",
                                 format_seconds(prediction.step_seconds),
                                 prediction.images_per_second, percent(prediction.peak_share))},
            {"", join(parts, ", ")},
            {"epoch", fmt::format("{} for {}", format_seconds(forecast.epoch_seconds()),
                                  counted(forecast.epoch_samples, "image"))},
            {"memory", fmt::format("{} of {}: {}", format_bytes(prediction.peak_bytes),
                                   format_bytes(prediction.memory_bytes),
                                   prediction.fits() ? "fits" : "DOES NOT FIT")},
            {"kernels", sources_text(forecast)}};
  if (plan.device == DeviceKind::Cuda) {
    rows.push_back(
        {"", fmt::format("{} launches, {} in a row, moving {}, in {}", prediction.work.launches,
                         prediction.work.chain, format_bytes(prediction.work.bytes),
                         counted(plan.programs[0].schedule.microbatches, "microbatch"))});
  }
  if (forecast.cluster.host.sample_us == 0)
    rows.push_back({"input", "taken to keep up; host.sample_us would model it"});
  return format_table(rows, "ll");
}

std::string stage_times(const Prediction& prediction) {
  Rows rows{{"stage"}};
  rows[0].insert(rows[0].end(), kPartNames.begin(), kPartNames.end());
  rows[0].insert(rows[0].end(), {"runtime's memory", "peak memory"});
  for (const Prediction::Stage& stage : prediction.stages) {
    std::vector<std::string> row{std::to_string(rows.size() - 1)};
    for (const double seconds : stage.seconds)
      row.push_back(percent(seconds / prediction.step_seconds));
    row.insert(row.end(), {format_bytes(stage.overhead_bytes), format_bytes(stage.peak_bytes)});
    rows.push_back(std::move(row));
  }
  return format_table(rows, "rrrrrrrr");
}

std::string ranking(const std::vector<Trial>& trials) {
  Rows rows{{"place", "layout", "step", "images/s", "peak memory", "why it lost"}};
  std::vector<Contender> all;
  all.reserve(trials.size());
  for (const Trial& trial : trials)
    all.push_back({to_string(trial.layout), trial.fits(), trial.prediction.step_seconds});
  for (const size_t place : shortlist(all)) {
    const Trial& trial = trials[place];
    const std::string& name = all[place].layout;
    const Prediction& prediction = trial.prediction;
    rows.push_back(
        {std::to_string(place + 1),
         name.size() > kLongestLayout ? name.substr(0, kLongestLayout - 3) + "..." : name,
         trial.fits() ? format_seconds(prediction.step_seconds) : "-",
         trial.fits() ? fmt::format("{:.1f}", prediction.images_per_second) : "-",
         trial.refusal.empty() ? format_bytes(prediction.peak_bytes) : "-",
         why_it_lost(trial, trials[0])});
  }
  return format_table(rows, "rlrrrl") +
         fmt::format("--json lists all {}.\n", counted(count_of(trials), "layout"));
}

std::string other_jobs_text(const std::vector<OtherJob>& jobs) {
  if (jobs.empty()) return "No other --grain or --max-tp that was tried is faster.\n";
  std::string text =
      "These would be faster by the roofline, but they change the job and so its results:\n";
  for (const OtherJob& job : jobs)
    text += fmt::format("  {:.2f}x  --grain {} --max-tp {} --layout {}\n", job.speedup, job.grain,
                        job.max_tp, to_string(job.layout));
  return text;
}

}  // namespace

std::array<double, kSourceNames.size()> Forecast::source_shares() const {
  auto shares = prediction.simulation.work_by_source;
  const double total = std::reduce(shares.begin(), shares.end());
  for (double& share : shares) share /= total;
  return shares;
}

std::string forecast_text(const Forecast& forecast) {
  std::vector parts{summary(forecast), timeline_text(forecast.prediction.simulation),
                    stage_times(forecast.prediction), print_memory(forecast.plan)};
  if (forecast.search == nullptr) return join(parts, "\n");
  parts.insert(parts.begin(), ranking(*forecast.search));
  const Layout& layout = forecast.plan.layout;
  if (layout.tp > 1 || layout.recompute.any()) parts.push_back(print_strategy(forecast.plan));
  parts.push_back(other_jobs_text(forecast.other_jobs));
  return join(parts, "\n");
}

}  // namespace isotrain
