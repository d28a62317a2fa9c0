#include "tools/check/verdict.h"

#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/text.h"
#include "config/cli/json_text.h"
#include "config/recorded_job.h"
#include "io/log_figures.h"

namespace isotrain {
namespace {

std::string predictions_text(const std::vector<CheckedRun>& runs) {
  std::vector<std::vector<std::string>> rows{
      {"run", "median step", "predicted", "error", "peak memory", "predicted", "error"}};
  for (const CheckedRun& run : runs) {
    if (!run.log || !run.predicted) continue;
    const double seconds = median_step_seconds(*run.log);
    const int64_t bytes = peak_bytes(*run.log);
    rows.push_back({run.name, format_seconds(seconds), format_seconds(run.predicted->step_seconds),
                    percent_error(run.predicted->step_seconds, seconds), format_bytes(bytes),
                    format_bytes(run.predicted->peak_bytes),
                    percent_error(static_cast<double>(run.predicted->peak_bytes),
                                  static_cast<double>(bytes))});
  }
  return rows.size() == 1 ? "" : format_table(rows, "lrrrrrr") + '\n';
}

const char* result_of(const std::vector<CheckedRun>& runs, const CheckedRun& run) {
  if (!run.log) return "FAILED";
  if (&run == runs.data()) return "reference";
  if (run.comparison.close) return "close";
  return run.comparison.identical ? "identical" : "DIFFERENT";
}

std::vector<std::string> cells_of(const Log& log) {
  const bool trained = log.steps() > 0;
  const bool evaluated = log.evaluations() > 0;
  return {std::to_string(log.memory.planned_bytes.size()),
          trained ? fmt::format("{:.9f}", log.train.loss.back()) : "-",
          evaluated ? fmt::format("{:.9f}", log.eval.loss.back()) : "-",
          evaluated && field_of(log.job, "seq-len").empty()
              ? fmt::format("{:.2f}%", 100 * test_accuracy(log))
              : "-",
          trained ? format_digest(log.train.digest.back()) : "-",
          trained ? fmt::format("{:.1f}", images_per_second(log)) : "-",
          format_bytes(peak_bytes(log))};
}

nlohmann::ordered_json parting_json(const Parting& parting) {
  nlohmann::ordered_json json{
      {"step", parting.step}, {"in", name_of(parting.phase)}, {"column", parting.column}};
  if (!parting.tensor.empty()) json["tensor"] = parting.tensor;
  return json;
}

}  // namespace

void compare_runs(std::vector<CheckedRun>& runs, std::optional<double> rtol) {
  const std::optional<Log>& reference = runs.at(0).log;
  for (CheckedRun& run : runs) {
    if (reference && run.log) run.comparison = compare_logs(*reference, *run.log, rtol);
  }
}

int exit_status(const std::vector<CheckedRun>& runs) {
  if (std::ranges::any_of(runs, [](const CheckedRun& run) { return !run.log; })) return kExitFailed;
  const auto agrees = [](const CheckedRun& run) { return run.comparison.agrees(); };
  return std::ranges::all_of(runs, agrees) ? 0 : kExitDifferent;
}

std::string verdict_text(const std::vector<CheckedRun>& runs) {
  std::vector<std::vector<std::string>> rows{{"run", "ranks", "last loss", "test loss", "accuracy",
                                              "weights", "images/s", "peak memory", "result"}};
  std::string findings;
  for (const CheckedRun& run : runs) {
    std::vector<std::string> row = run.log ? cells_of(*run.log) : std::vector<std::string>(7, "-");
    row.insert(row.begin(), run.name);
    row.emplace_back(result_of(runs, run));
    rows.push_back(std::move(row));
    if (&run == runs.data() && run.log) continue;
    if (!run.comparison.identical || run.comparison.account != runs[0].comparison.account) {
      findings +=
          fmt::format("{}: {}{}\n", run.name, run.comparison.identical ? "identical in " : "",
                      run.comparison.account);
    }
    for (const std::string& line : run.tensors) findings += "  " + line + '\n';
  }
  const auto traceable = [](const CheckedRun& run) {
    const std::optional<Parting>& parting = run.comparison.parting;
    return parting && lies_in_a_tensor(parting->phase) && run.tensors.empty() &&
           parting->tensor.empty();
  };
  if (std::ranges::any_of(runs, traceable)) findings += "--rerun would name the tensor.\n";
  if (all_identical(runs)) {
    findings += fmt::format("All {} runs are identical, bit for bit{}.\n", runs.size(),
                            findings.empty() ? ", in " + runs[0].comparison.account : "");
  } else if (exit_status(runs) == 0) {
    findings += fmt::format("All {} runs agree within --rtol, but not bit for bit.\n", runs.size());
  }
  return format_table(rows, "lrrrrlrrl") + '\n' + predictions_text(runs) + findings;
}

std::string verdict_json(const std::vector<CheckedRun>& runs) {
  using Json = nlohmann::ordered_json;
  Json verdict{{"identical", all_identical(runs)},
               {"agree", exit_status(runs) == 0},
               {"runs", Json::array()}};
  for (const CheckedRun& run : runs) {
    Json entry{{"name", run.name},
               {"log", run.log_path.string()},
               {"result", to_lower(result_of(runs, run))},
               {"detail", run.comparison.account}};
    if (run.log) {
      const Log& log = *run.log;
      entry["layout"] = json_of<Json>(log.layout).value("layout", Json());
      entry["ranks"] = log.memory.planned_bytes.size();
      entry["steps"] = log.steps();
      entry["peak_bytes"] = peak_bytes(log);
      if (log.steps() > 0) {
        entry["loss"] = log.train.loss.back();
        entry["digest"] = format_digest(log.train.digest.back());
        entry["images_per_second"] = images_per_second(log);
        entry["step_seconds"] = step_seconds(log);
        entry["median_step_seconds"] = median_step_seconds(log);
      }
      if (log.evaluations() > 0) {
        entry["test_loss"] = log.eval.loss.back();
        entry["test_accuracy"] = test_accuracy(log);
      }
    }
    if (run.comparison.parting) entry["parted"] = parting_json(*run.comparison.parting);
    if (run.comparison.fault) entry["fault"] = parting_json(*run.comparison.fault);
    const bool has_cause = run.comparison.parting || run.comparison.close;
    if (has_cause && run.log && run.log->is_recorded())
      entry["cause"] = run.comparison.fault ? "fault" : "rounding";
    if (!run.tensors.empty()) entry["rerun"] = run.tensors;
    if (run.predicted) {
      entry["predicted_step_seconds"] = run.predicted->step_seconds;
      entry["predicted_peak_bytes"] = run.predicted->peak_bytes;
    }
    verdict["runs"].push_back(entry);
  }
  return lenient_json_text(verdict, 2) + '\n';
}

bool all_identical(const std::vector<CheckedRun>& runs) {
  return std::ranges::all_of(runs, [](const CheckedRun& run) { return run.comparison.identical; });
}

}  // namespace isotrain
