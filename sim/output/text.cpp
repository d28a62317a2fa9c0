#include "base/text.h"

#include <fmt/format.h>

#include "compiler/print.h"
#include "sim/output/report.h"
#include "sim/output/shortlist.h"

namespace isotrain {

namespace {

using Rows = std::vector<std::vector<std::string>>;

constexpr size_t kLongestLayout = 64;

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

std::string eager_memory_text(const Prediction& prediction) {
  Rows rows{{"stage", "weights", "gradients", "optimizer", "activations", "allocator"}};
  for (const Prediction::Stage& stage : prediction.stages) {
    const MemoryUse& use = stage.memory;
    rows.push_back({std::to_string(rows.size() - 1), format_bytes(use.weights),
                    format_bytes(use.gradients), format_bytes(use.optimizer),
                    format_bytes(use.activations), format_bytes(use.workspace)});
  }
  return format_table(rows, "rrrrrr");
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

std::string forecast_text(const Forecast& forecast) {
  std::vector parts{format_table(summary_rows(forecast), "ll"),
                    timeline_text(forecast.prediction.simulation), stage_times(forecast.prediction),
                    forecast.assumptions.eager ? eager_memory_text(forecast.prediction)
                                               : print_memory(forecast.plan)};
  if (forecast.search == nullptr) return join(parts, "\n");
  parts.insert(parts.begin(), ranking(*forecast.search));
  if (forecast.assumptions.eager) return join(parts, "\n");
  const Layout& layout = forecast.plan.layout;
  if (layout.tp > 1 || layout.recompute.any()) parts.push_back(print_strategy(forecast.plan));
  parts.push_back(other_jobs_text(forecast.other_jobs));
  return join(parts, "\n");
}

}  // namespace isotrain
