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
  return join(parts, ", ") + (forecast.assumptions.kernel_factor != 1
                                  ? "; all scaled to the one device's throughput"
                                  : "");
}

std::string job_text(const Forecast& forecast) {
  const Batch& batch = forecast.plan.programs[0].batch;
  std::string text = fmt::format("{}{}, batch {}, ", batch.training ? "" : "forward only, ",
                                 to_string(forecast.job.precision), batch.samples());
  if (const std::optional<Eager>& eager = forecast.assumptions.eager) {
    text += fmt::format("{} at a time in eager PyTorch, {}{}", batch.grains[0],
                        eager->format == MemoryFormat::Nchw ? "NCHW" : "channels last",
                        eager->unfused_attention ? ", unfused attention" : "");
  } else {
    text += fmt::format("grain {}, max-tp {}", batch.grains[0], forecast.job.max_tp);
  }
  return text + ", buckets of up to " + format_bytes(forecast.bucket_bytes());
}

std::string memory_text(const Prediction& prediction) {
  std::string text = fmt::format("{} of {}", format_bytes(prediction.peak_bytes),
                                 format_bytes(prediction.memory_bytes));
  if (prediction.host_bytes * 10 > prediction.host_memory_bytes && prediction.host_memory_bytes > 0)
    text += fmt::format(", and {} of a host's {}", format_bytes(prediction.host_bytes),
                        format_bytes(prediction.host_memory_bytes));
  return text + (prediction.fits() ? ": fits" : ": DOES NOT FIT");
}

Rows run_rows(const WholeRun& run, const Forecast& forecast) {
  const Cluster& cluster = forecast.cluster;
  Rows rows{
      {"run", fmt::format("{} for {}, {} of it training", format_seconds(run.seconds()),
                          counted(run.steps, "step"), percent(run.goodput()))},
      {"", fmt::format("evaluation {}, checkpoints {}, {}", format_seconds(run.evaluation_seconds),
                       format_seconds(run.checkpoint_seconds),
                       cluster.failures.device_mtbf_hours > 0
                           ? fmt::format("{:.2g} failures {}", run.failures,
                                         format_seconds(run.failure_seconds))
                           : "taken not to fail")}};
  if (run.checkpoint_bytes > 0 && run.failures > 0 &&
      std::min(run.interval_seconds, run.best_interval_seconds) < run.training_seconds) {
    const double step_seconds = forecast.prediction.step_seconds;
    rows.push_back(
        {"", fmt::format("a checkpoint of {} every {}; best every {} (--checkpoint-every {:.0f})",
                         format_bytes(run.checkpoint_bytes), format_seconds(run.interval_seconds),
                         format_seconds(run.best_interval_seconds),
                         std::max(run.best_interval_seconds / step_seconds, 1.0))});
  }
  std::string bill = format_amount(run.device_hours()) + " device-hours";
  if (run.cost)
    bill += fmt::format(", {} at {} each", format_amount(*run.cost),
                        cluster.per_device_hour.value_or(0));
  if (run.kilowatt_hours) bill += fmt::format(", up to {} kWh", format_amount(*run.kilowatt_hours));
  rows.push_back({"cost", bill});
  return rows;
}

/// Without a sample's cost, the most that it may be.
std::string input_text(const Forecast& forecast) {
  const Plan& plan = forecast.plan;
  const int threads = forecast.assumptions.loader_threads.value_or(
      plan.device == DeviceKind::Cpu ? 1 : kUsualLoaderThreads);
  return fmt::format(
      "taken to keep up, so each of a rank's {} has {} for a sample; host.sample_us would model it",
      counted(threads, "loader thread"),
      format_seconds(threads * plan.mesh().dp / forecast.prediction.images_per_second));
}

std::string summary(const Forecast& forecast) {
  const Plan& plan = forecast.plan;
  const Prediction& prediction = forecast.prediction;
  std::vector<std::string> parts;
  for (size_t i = 0; i < kPartNames.size(); ++i) {
    if (static_cast<Part>(i) == Part::Input && forecast.cluster.host.sample_us == 0 &&
        prediction.seconds[Part::Input] < 1e-6)
      continue;
    parts.push_back(fmt::format("{}{} {}",
                                static_cast<Part>(i) == Part::Communication ? "exposed " : "",
                                kPartNames.at(i), format_seconds(prediction.seconds.at(i))));
  }
  Rows rows{{"layout", fmt::format("{}: {} on {} of {}", to_string(plan.layout),
                                   counted(plan.mesh().ranks(), "rank"),
                                   counted(prediction.nodes, "node"), forecast.cluster.name)},
            {"job", job_text(forecast)},
            {"step", fmt::format("{}, {:.1f} images/s, {} of the peak FLOP/s",
                                 format_seconds(prediction.step_seconds),
                                 prediction.images_per_second, percent(prediction.peak_share))},
            {"", join(parts, ", ")}};
  if (forecast.range) {
    rows.push_back({"range", fmt::format("{} to {}", format_seconds(forecast.range->low_seconds),
                                         format_seconds(forecast.range->high_seconds))});
  }
  if (const auto untested = not_validated(plan, forecast.cluster, prediction, forecast.assumptions);
      !untested.empty())
    rows.push_back({"", "not validated: " + join(untested, ", ")});
  rows.push_back({"epoch", fmt::format("{} for {}", format_seconds(forecast.epoch_seconds()),
                                       counted(forecast.epoch_samples, "image"))});
  if (forecast.run) std::ranges::move(run_rows(*forecast.run, forecast), std::back_inserter(rows));
  rows.insert(rows.end(),
              {{"memory", memory_text(prediction)}, {"kernels", sources_text(forecast)}});
  if (plan.device == DeviceKind::Cuda) {
    rows.push_back(
        {"", fmt::format("{} launches, {} in a row, moving {}, in {}", prediction.work.launches,
                         prediction.work.chain, format_bytes(prediction.work.bytes),
                         counted(plan.programs[0].schedule.microbatches, "microbatch"))});
  }
  if (forecast.cluster.host.sample_us == 0) rows.push_back({"input", input_text(forecast)});
  if (plan.device == DeviceKind::Cuda) {
    rows.push_back(
        {"loader",
         fmt::format("a GPU that reads samples needs {:.1f} cores{}", forecast.loader_cores(),
                     forecast.cluster.host.sample_us > 0 ? "" : " for JPEGs of 500x375")});
  }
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

std::string eager_memory_text(const MemoryUse& use) {
  return format_table(
      Rows{{"weights", "gradients", "optimizer", "activations", "allocator"},
           {format_bytes(use.weights), format_bytes(use.gradients), format_bytes(use.optimizer),
            format_bytes(use.activations), format_bytes(use.workspace)}},
      "rrrrr");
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

std::string format_amount(double amount) {
  return amount >= 100 ? fmt::format("{:.0f}", amount) : fmt::format("{:.3g}", amount);
}

double Forecast::loader_cores() const {
  constexpr double kPhotoUs = 1e6 / 849;
  constexpr double kPhotoWithPolicyUs = 1e6 / 512;
  const double usual_us = job.aa || job.color_jitter ? kPhotoWithPolicyUs : kPhotoUs;
  const double sample_us = cluster.host.sample_us > 0 ? cluster.host.sample_us : usual_us;
  return prediction.images_per_second / plan.mesh().dp * sample_us * 1e-6;
}

int64_t Forecast::bucket_bytes() const {
  int64_t bytes = 0;
  for (const RankState& state : plan.states) {
    const ParamStore& store = state.weights;
    for (const Bucket& bucket : store.buckets)
      bytes = std::max(bytes, store.shards * bucket.shard_pages * store.sums.entry.bytes());
  }
  return bytes;
}

std::array<double, kSourceNames.size()> Forecast::source_shares() const {
  auto shares = prediction.simulation.work_by_source;
  const double total = std::reduce(shares.begin(), shares.end());
  for (double& share : shares) share /= total;
  return shares;
}

std::string forecast_text(const Forecast& forecast) {
  std::vector parts{summary(forecast), timeline_text(forecast.prediction.simulation),
                    stage_times(forecast.prediction),
                    forecast.assumptions.eager
                        ? eager_memory_text(forecast.prediction.stages[0].memory)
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
