#include <fmt/format.h>

#include <numeric>

#include "base/text.h"
#include "sim/output/report.h"

namespace isotrain {

namespace {

using Lines = std::vector<std::vector<std::string>>;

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
  if (forecast.job.seq_len) text += counted(*forecast.job.seq_len, "token") + ", ";
  const std::optional<Eager>& eager = forecast.assumptions.eager;
  if (eager && eager->library) {
    text += fmt::format("{} at a time in {}{}{}{}", batch.grains[0], eager->library->name,
                        sequence_shards(forecast.plan) > 1 ? ", sequence parallelism" : "",
                        eager->unfused_attention ? ", unfused attention" : "",
                        eager->recomputes_scores ? ", selective recomputation" : "");
  } else if (eager) {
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

Lines run_rows(const WholeRun& run, const Forecast& forecast) {
  const Cluster& cluster = forecast.cluster;
  Lines rows{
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
  if (const std::optional<Alternative>& other = forecast.in_bf16) {
    bill +=
        fmt::format("; --precision bf16 would take {} and {}", format_seconds(other->run_seconds),
                    other->cost ? "cost " + format_amount(*other->cost)
                                : format_amount(other->device_hours) + " device-hours");
  }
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

Lines summary_rows(const Forecast& forecast) {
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
  Lines rows{
      {"layout", fmt::format("{}: {} on {} of {}", to_string(plan.layout),
                             counted(plan.mesh().ranks(), "rank"),
                             counted(prediction.nodes, "node"), forecast.cluster.name)},
      {"job", job_text(forecast)},
      {"step", fmt::format("{}, {:.1f} {}s/s, {} of the peak FLOP/s",
                           format_seconds(prediction.step_seconds), prediction.images_per_second,
                           forecast.sample(), percent(prediction.peak_share))},
      {"", join(parts, ", ")}};
  if (forecast.range) {
    rows.push_back({"range", fmt::format("{} to {}", format_seconds(forecast.range->low_seconds),
                                         format_seconds(forecast.range->high_seconds))});
  }
  if (const auto untested = forecast.untested(); !untested.empty())
    rows.push_back({"", "not validated: " + join(untested, ", ")});
  rows.push_back({"epoch", fmt::format("{} for {}", format_seconds(forecast.epoch_seconds()),
                                       counted(forecast.epoch_samples, forecast.sample()))});
  if (forecast.run) std::ranges::move(run_rows(*forecast.run, forecast), std::back_inserter(rows));
  rows.insert(rows.end(),
              {{"memory", memory_text(prediction)}, {"kernels", sources_text(forecast)}});
  if (plan.device == DeviceKind::Cuda) {
    rows.push_back(
        {"", fmt::format("{} launches, {} in a row, moving {}, in {}", prediction.work.launches,
                         prediction.work.chain, format_bytes(prediction.work.bytes),
                         counted(plan.programs[0].schedule.microbatches, "microbatch"))});
  }
  if (forecast.job.seq_len) return rows;
  if (forecast.cluster.host.sample_us == 0) rows.push_back({"input", input_text(forecast)});
  if (plan.device == DeviceKind::Cuda) {
    rows.push_back(
        {"loader",
         fmt::format("a GPU that reads samples needs {:.1f} cores{}", forecast.loader_cores(),
                     forecast.cluster.host.sample_us > 0 ? "" : " for JPEGs of 500x375")});
  }
  return rows;
}

}  // namespace isotrain
