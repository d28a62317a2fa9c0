#include "tools/report/entries.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "config/cli/json_text.h"
#include "config/difference.h"
#include "io/hdf5_file.h"
#include "tools/check/launch.h"
#include "tools/report/read_trace.h"
#include "workload/logged_run.h"

namespace isotrain {
namespace {

PredictionSummary read_summary(const Path& path) {
  const ForecastRecord record = read_forecast(path);
  if (!is_json_object(record.job))
    refuse("{} is damaged: its job is not JSON; predict it again", path.string());
  return summary_of(record, path.string());
}

Entry prediction_entry(const Path& path, PredictionSummary prediction) {
  return {.name = prediction.chosen.layout + " on " + prediction.cluster,
          .source = path,
          .prediction = std::move(prediction)};
}

/// Nobody has asked for this file, so the run is shown even if it is of no use.
void add_trace(const Path& path, Entry& run) {
  try {
    MeasuredTrace trace = read_trace(path);
    if (!trace.layout.empty() && trace.layout != run.name)
      refuse("{} is of the layout {:.100}", path.string(), trace.layout);
    run.measured = std::move(trace.timeline);
  } catch (const InputError& error) {
    run.notice =
        fmt::format("the trace beside {} is left out: {}", run.source.string(), error.what());
  }
}

/// A log, with the trace and the prediction beside it. Returns a prediction that is of another run.
std::optional<Entry> add_run(const Path& path, std::vector<Entry>& entries) {
  Log log = read_log(path);
  const std::string layout = field_of(log.layout, "layout");
  const std::string job = log.job;
  const bool complete = is_complete(log);
  Entry& entry = entries.emplace_back(Entry{layout, path, std::move(log)});
  if (path.filename() != kLogFile) return std::nullopt;
  const Path output = path.parent_path() / kOutputFile;
  if (!complete && is_file(output) && !error_line(output).empty())
    entry.failure = "it has not ended" + error_line(output);
  if (const Path trace = path.parent_path() / kTraceFile; is_file(trace)) add_trace(trace, entry);
  const Path file = path.parent_path() / kPredictionFile;
  if (!is_file(file)) return std::nullopt;
  PredictionSummary prediction = read_summary(file);
  if (prediction.chosen.layout != layout || job_difference(prediction.job, job))
    return prediction_entry(file, std::move(prediction));
  entry.prediction = std::move(prediction);
  return std::nullopt;
}

void add_file(const Path& path, std::vector<Entry>& entries) {
  require_readable(path);
  const std::string extension = to_lower(path.extension().string());
  if (extension == ".csv")
    refuse("{} is a CSV file; for a sweep, give the --out of iso-sim, or its --json",
           path.string());
  if (SweepSummary sweep = extension == ".json" ? read_sweep(path) : SweepSummary();
      !sweep.empty()) {
    entries.push_back({.name = path.string(), .source = path, .sweep = std::move(sweep)});
  } else if (extension == ".json") {
    entries.push_back(
        {.name = path.string(), .source = path, .measured = read_trace(path).timeline});
  } else if (is_forecast(path)) {
    entries.push_back(prediction_entry(path, read_summary(path)));
  } else {
    add_run(path, entries);
  }
}

/// What one run or one prediction has left there.
void add_results(const Path& folder, std::vector<Entry>& entries) {
  if (is_file(folder / kLogFile)) {
    if (auto other = add_run(folder / kLogFile, entries)) entries.push_back(std::move(*other));
  } else if (is_file(folder / kOutputFile)) {
    entries.push_back({.name = (folder / "").parent_path().filename().string(),
                       .source = folder,
                       .failure = "it has left no log" + error_line(folder / kOutputFile)});
  } else if (is_file(folder / kPredictionFile)) {
    add_file(folder / kPredictionFile, entries);
  }
}

void add_folder(const Path& folder, std::vector<Entry>& entries) {
  const size_t before = entries.size();
  if (is_file(folder / kSweepFile)) add_file(folder / kSweepFile, entries);
  if (is_file(folder / kLogFile) || is_file(folder / kPredictionFile)) {
    add_results(folder, entries);
    return;
  }
  std::error_code ignored;
  for (const auto& child : std::filesystem::directory_iterator(folder, ignored))
    add_results(child.path(), entries);
  if (entries.size() == before) add_results(folder, entries);
  if (entries.size() == before) {
    refuse("{} has no {} or {}, and nor have its folders; give the --out of a run", folder.string(),
           kLogFile, kPredictionFile);
  }
  // The plain run on one rank comes first, as it does in iso-check.
  const auto place = [](const Entry& entry) {
    const size_t ranks = entry.log ? entry.log->memory.planned_bytes.size() : 0;
    return std::tuple(ranks == 0, ranks, entry.name != "dp=1", entry.source);
  };
  std::sort(entries.begin() + static_cast<ptrdiff_t>(before), entries.end(),
            [&](const Entry& a, const Entry& b) { return place(a) < place(b); });
}

/// Where layouts do not tell the entries apart, their paths do, without the folders they share.
void make_names_distinct(std::vector<Entry>& entries) {
  std::map<std::string, int> uses;
  for (const Entry& entry : entries) ++uses[entry.name];
  if (uses.size() == entries.size() && !uses.contains("")) return;
  std::vector<std::string> places;
  for (const Entry& entry : entries) {
    const Path path = std::filesystem::absolute(entry.source).lexically_normal();
    const bool usual = path.filename() == kLogFile || path.filename() == kPredictionFile;
    places.push_back(usual ? path.parent_path() : path);
  }
  const auto [first, last] = std::ranges::minmax(places);
  const size_t common = std::ranges::mismatch(first, last).in1 - first.begin();
  const size_t shared = first.rfind('/', std::max<size_t>(common, 1) - 1) + 1;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (entries[i].is_run() || uses[entries[i].name] > 1)
      entries[i].name = places[i].substr(shared);
  }
}

}  // namespace

std::vector<Entry> read_entries(const std::vector<std::string>& names) {
  std::vector<Entry> entries;
  for (const std::string& name : names) (is_folder(name) ? add_folder : add_file)(name, entries);
  make_names_distinct(entries);
  return entries;
}

void compare_entries(std::vector<Entry>& entries, std::optional<double> rtol) {
  std::vector<std::pair<size_t, const Log*>> references;
  for (size_t i = 0; i < entries.size(); ++i) {
    Entry& entry = entries[i];
    if (!entry.log || !is_complete(*entry.log)) continue;
    const Log& log = *entry.log;
    const auto same = std::ranges::find_if(references, [&](const auto& reference) {
      return !job_difference(reference.second->job, log.job);
    });
    if (same != references.end()) {
      entry.reference = same->first;
      entry.comparison = compare_logs(*same->second, log, rtol);
      continue;
    }
    if (!references.empty()) entry.comparison = compare_logs(*references[0].second, log);
    references.emplace_back(i, &log);
  }
}

}  // namespace isotrain
