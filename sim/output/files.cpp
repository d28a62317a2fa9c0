#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "compiler/print.h"
#include "config/cli/json_text.h"
#include "io/hdf5_file.h"
#include "sim/idle_share.h"
#include "sim/output/report.h"

namespace isotrain {

namespace {

using Json = nlohmann::ordered_json;

constexpr int64_t kFormatVersion = 1;

void add_times(Json& object, const TimeSplit& seconds) {
  for (size_t i = 0; i < seconds.size(); ++i)
    object[std::string(kPartNames.at(i)) + "_seconds"] = seconds.at(i);
}

Json stage_json(const Forecast& forecast, int index) {
  const Prediction::Stage& stage = forecast.prediction.stages[index];
  const Placement& placement = forecast.plan.placement;
  const auto first_chunk = static_cast<int>(std::ranges::find(placement.stage_of_chunk, index) -
                                            placement.stage_of_chunk.begin());
  Json object{{"first_block", placement.blocks(first_chunk).begin}};
  add_times(object, stage.seconds);
  object.update({{"weight_bytes", stage.memory.weights},
                 {"gradient_bytes", stage.memory.gradients},
                 {"optimizer_bytes", stage.memory.optimizer},
                 {"activation_bytes", stage.memory.activations},
                 {"workspace_bytes", stage.memory.workspace},
                 {"host_bytes", stage.memory.host},
                 {"overhead_bytes", stage.overhead_bytes},
                 {"peak_bytes", stage.peak_bytes}});
  return object;
}

Json trial_json(const Trial& trial, const Trial& best) {
  Json object{{"layout", to_string(trial.layout)},
              {"fits", trial.fits()},
              {"why_it_lost", why_it_lost(trial, best)}};
  if (trial.refusal.empty()) object["peak_bytes"] = trial.prediction.peak_bytes;
  if (!trial.fits()) return object;
  object["step_seconds"] = trial.prediction.step_seconds;
  object["images_per_second"] = trial.prediction.images_per_second;
  add_times(object, trial.prediction.seconds);
  return object;
}

Json or_null(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

Json run_json(const WholeRun& run) {
  return {{"steps", run.steps},
          {"run_seconds", run.seconds()},
          {"run_training_seconds", run.training_seconds},
          {"run_evaluation_seconds", run.evaluation_seconds},
          {"run_checkpoint_seconds", run.checkpoint_seconds},
          {"run_failure_seconds", run.failure_seconds},
          {"failures", run.failures},
          {"goodput", run.goodput()},
          {"device_hours", run.device_hours()},
          {"cost", or_null(run.cost)},
          {"kilowatt_hours", or_null(run.kilowatt_hours)},
          {"checkpoint_bytes", run.checkpoint_bytes},
          {"checkpoint_seconds", run.interval_seconds},
          {"best_checkpoint_seconds", run.best_interval_seconds}};
}

/// All of a run but its checkpoints is taken to stretch as its steps do.
void add_run_range(Json& report, const WholeRun& run, const StepRange& range,
                   const Prediction& prediction) {
  for (const auto& [end, step_seconds] :
       {std::pair("_low", range.low_seconds), {"_high", range.high_seconds}}) {
    const double seconds = run.checkpoint_seconds + (run.seconds() - run.checkpoint_seconds) *
                                                        step_seconds / prediction.step_seconds;
    report[std::string("run_seconds") + end] = seconds;
    report[std::string("cost") + end] =
        run.cost ? Json(*run.cost * seconds / run.seconds()) : Json();
  }
}

Json as_json(const Forecast& forecast) {
  const Prediction& prediction = forecast.prediction;
  Json report{{"step_seconds", prediction.step_seconds},
              {"images_per_second", prediction.images_per_second},
              {"peak_bytes", prediction.peak_bytes},
              {"fits", prediction.fits()},
              {"layout", to_string(forecast.plan.layout)},
              {"model", to_unicode(forecast.job.model)},
              {"cluster", forecast.cluster.name},
              {"per_device_hour", or_null(forecast.cluster.per_device_hour)},
              {"ranks", forecast.plan.mesh().ranks()},
              {"nodes", prediction.nodes},
              {"devices", prediction.devices},
              {"framework", forecast.assumptions.eager ? "pytorch" : "isotrain"},
              {"precision", to_string(forecast.job.precision)},
              {"batch_size", forecast.plan.programs[0].batch.samples()},
              {"grain", forecast.plan.programs[0].batch.grains[0]},
              {"max_tp", forecast.job.max_tp},
              {"microbatches", forecast.plan.programs[0].schedule.microbatches},
              {"bucket_bytes", forecast.bucket_bytes()},
              {"memory_bytes", prediction.memory_bytes},
              {"host_bytes", prediction.host_bytes},
              {"host_memory_bytes", prediction.host_memory_bytes},
              {"share_of_peak_flops", prediction.peak_share},
              {"kernel_launches", prediction.work.launches},
              {"longest_kernel_chain", prediction.work.chain},
              {"memory_traffic_bytes", prediction.work.bytes},
              {"loader_cores", forecast.loader_cores()},
              {"epoch_samples", forecast.epoch_samples},
              {"epoch_seconds", forecast.epoch_seconds()}};
  if (forecast.range) {
    report["step_seconds_low"] = forecast.range->low_seconds;
    report["step_seconds_high"] = forecast.range->high_seconds;
  }
  report["not_validated"] = forecast.untested();
  report["warnings"] = Json::array();
  for (const std::string& warning : forecast.warnings)
    report["warnings"].push_back(to_unicode(warning));
  const IdleShare idle = idle_share(forecast.plan);
  report["idle_share"] = idle.share;
  report["idle_remedy"] = idle.remedy;
  if (forecast.run) report.update(run_json(*forecast.run));
  if (forecast.run && forecast.range)
    add_run_range(report, *forecast.run, *forecast.range, prediction);
  if (const std::optional<Alternative>& other = forecast.in_bf16) {
    report.update({{"bf16_step_seconds", other->step_seconds},
                   {"bf16_run_seconds", other->run_seconds},
                   {"bf16_cost", or_null(other->cost)}});
  }
  report["summary"] = summary_rows(forecast);
  add_times(report, prediction.seconds);
  for (size_t i = 0; i < kSourceNames.size(); ++i)
    report[std::string(kSourceNames.at(i)) + "_share"] = forecast.source_shares().at(i);
  for (int stage = 0; stage < count_of(prediction.stages); ++stage)
    report["stages"].push_back(stage_json(forecast, stage));
  if (forecast.search == nullptr) return report;
  for (const Trial& trial : *forecast.search)
    report["search"].push_back(trial_json(trial, forecast.search->front()));
  report["faster_jobs"] = Json::array();
  for (const OtherJob& job : forecast.other_jobs) {
    report["faster_jobs"].push_back({{"grain", job.grain},
                                     {"max_tp", job.max_tp},
                                     {"with_layout", to_string(job.layout)},
                                     {"speedup", job.speedup}});
  }
  return report;
}

std::string text_of(const Json& json) { return lenient_json_text(json, 2); }

/// A dataset for each number of the first row.
void write_columns(Hdf5File& file, const std::string& group, const Json& rows) {
  for (const auto& [key, first] : rows.front().items()) {
    const auto write = [&, &name = key](auto column) {
      for (const Json& row : rows) column.push_back(row.at(name));
      file.write(group + name, column);
    };
    if (first.is_number_float()) write(std::vector<double>());
    if (first.is_number_integer()) write(std::vector<int64_t>());
  }
}

/// Calls `visit(path in the file, column)`.
template <class Record, class Visit>
void for_each_column(Record& record, Visit visit) {
  visit("/timeline/rank", record.rank);
  visit("/timeline/stream", record.stream);
  visit("/timeline/body", record.function);
  visit("/timeline/microbatch", record.microbatch);
  visit("/timeline/begin_seconds", record.begin_seconds);
  visit("/timeline/end_seconds", record.end_seconds);
}

}  // namespace

std::string forecast_json(const Forecast& forecast) { return text_of(as_json(forecast)) + '\n'; }

ForecastRecord record_of(const Forecast& forecast, const std::string& job_json) {
  ForecastRecord record;
  record.job = job_json;
  record.prediction = text_of(as_json(forecast));
  const StepSimulation& simulation = forecast.prediction.simulation;
  for (int rank = 0; rank < count_of(simulation.tasks); ++rank) {
    for (const Task& task : simulation.tasks[rank]) {
      const IssuedInstruction& issued = task.span.first;
      record.rank.push_back(forecast.plan.mesh().rank(simulation.folding.ranks[rank].at));
      record.stream.push_back(static_cast<int64_t>(issued.instruction().route.stream));
      record.function.push_back(issued.call->function);
      record.microbatch.push_back(issued.call->microbatch);
      record.begin_seconds.push_back(task.span.begin);
      record.end_seconds.push_back(task.span.end);
    }
  }
  Json names{{"streams", Json::array()}, {"bodies", Json::array()}};
  for (int stream = 0; stream < kStreams; ++stream)
    names["streams"].push_back(to_string(static_cast<StreamId>(stream)));
  for (const Function& function : forecast.plan.functions) names["bodies"].push_back(function.name);
  record.names = json_text(names);
  return record;
}

void write_forecast(const Path& path, const Forecast& forecast, const std::string& job_json) {
  const Json report = as_json(forecast);
  const ForecastRecord record = record_of(forecast, job_json);
  Hdf5File file = Hdf5File::in_memory();
  file.set_attribute("format_version", kFormatVersion);
  file.set_attribute("job", record.job);
  file.set_attribute("cluster", to_toml(forecast.cluster));
  file.set_attribute("prediction", record.prediction);
  file.set_attribute("names", record.names);
  write_columns(file, "/step/", Json::array({report}));
  write_columns(file, "/stages/", report.at("stages"));
  for_each_column(record, [&](const char* name, const auto& column) { file.write(name, column); });
  replace_file(path, file.image());
}

bool is_forecast(const Path& path) { return Hdf5File::open(path).has("/stages"); }

ForecastRecord read_forecast(const Path& path) {
  const Hdf5File file = Hdf5File::open(path, "predict it again");
  int64_t version = 0;
  file.get_attribute("format_version", version);
  if (version != kFormatVersion) {
    refuse("{} has prediction format {}, and this isotrain reads format {}; upgrade isotrain",
           path.string(), version, kFormatVersion);
  }
  ForecastRecord record;
  file.get_attribute("job", record.job);
  file.get_attribute("prediction", record.prediction);
  file.get_attribute("names", record.names);
  for_each_column(record, [&](const char* name, auto& column) {
    file.read(name, column);
    if (column.size() != record.rank.size())
      refuse("{} is truncated in {}; predict it again", path.string(), name);
  });
  return record;
}

}  // namespace isotrain
