#pragma once

#include "base/files.h"
#include "sim/output/record.h"
#include "sim/planner/other_jobs.h"
#include "sim/validity.h"
#include "sim/whole_run.h"

namespace isotrain {

/// The same run with another flag.
struct Alternative {
  double step_seconds, run_seconds, device_hours;
  std::optional<double> cost;
};

/// A prediction with all that its reports mention.
struct Forecast {
  const Plan& plan;
  const Cluster& cluster;
  Prediction prediction;
  int64_t epoch_samples;
  const Job& job;
  Assumptions assumptions = {};
  std::optional<StepRange> range = {};
  std::optional<WholeRun> run = {};
  const std::vector<Trial>* search = nullptr;
  std::vector<OtherJob> other_jobs = {};
  bool is_imported = false;  ///< its model is none of the built-in families
  std::vector<std::string> warnings = {};
  std::optional<Alternative> in_bf16 = {};  ///< of a job in fp32 on GPUs

  std::vector<std::string> untested() const {
    return not_validated(plan, cluster, prediction, assumptions, is_imported);
  }
  /// What its samples are called.
  const char* sample() const { return job.seq_len ? "sequence" : "image"; }

  double epoch_seconds() const {
    return static_cast<double>(epoch_samples) / prediction.images_per_second;
  }
  /// The cores that keep one device fed: by the cluster's own figure, or else with photos of
  /// 500x375 pixels on the core of experiments/loader.
  double loader_cores() const;
  /// The largest message of gradients.
  int64_t bucket_bytes() const;
  /// Each source's share of the kernels' time, in the order of `kSourceNames`.
  std::array<double, kSourceNames.size()> source_shares() const;
};

/// Three digits, or a whole number if that has more.
std::string format_amount(double amount);

/// A label and a line of text for each row. A row without a label goes on from the one above.
std::vector<std::vector<std::string>> summary_rows(const Forecast& forecast);

std::string forecast_text(const Forecast& forecast);
std::string forecast_json(const Forecast& forecast);
ForecastRecord record_of(const Forecast& forecast, const std::string& job_json);
void write_forecast(const Path& path, const Forecast& forecast, const std::string& job_json);

/// A line for the first rank of each stage.
std::string timeline_text(const StepSimulation& simulation);

/// The simulation's ranks, in the executor's format.
std::string trace_of(const Plan& plan, const StepSimulation& simulation);

}  // namespace isotrain
