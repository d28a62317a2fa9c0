// Runs of language models under tensor, pipeline and sharded data parallelism.

#include <nlohmann/json.hpp>

#include "base/clock.h"
#include "base/errors.h"
#include "base/parallel_for.h"
#include "base/process.h"
#include "base/statistics.h"
#include "config/cli/json_text.h"
#include "experiments/published/checks.h"
#include "experiments/published/parallel_row.h"

namespace isotrain {

namespace {

struct Outcome {
  std::string refusal;
  double seconds = 0;
  StepRange range;
  bool fits = false;
  int64_t peak_bytes = 0;
  double cpu_seconds = 0;  ///< that the prediction took
  TimeSplit parts{};
};

std::vector<Outcome> predict_all(const std::vector<Row>& rows) {
  std::vector<Outcome> outcomes(rows.size());
  parallel_for(std::ssize(rows), usable_processors(), [&](int64_t i) {
    const Stopwatch watch;
    try {
      const ParallelRow row(rows[i]);
      const Prediction prediction = row.predict();
      outcomes[i] = {"",
                     prediction.step_seconds,
                     step_range(row.plan(), row.cluster(), prediction, row.assumptions()),
                     prediction.fits(),
                     prediction.peak_bytes,
                     watch.seconds(),
                     prediction.seconds};
    } catch (const InputError& error) {
      outcomes[i].refusal = error.what();
    }
  });
  return outcomes;
}

struct Score {
  void add(const Row& row, const Outcome& outcome) {
    if (!is_scored(row)) return;
    if (!outcome.refusal.empty()) return void(++unexpressed);
    const double measured = row.number("step_seconds");
    errors.push_back(std::abs(outcome.seconds / measured - 1));
    biases.push_back(outcome.seconds / measured - 1);
    within.push_back(
        outcome.range.low_seconds <= measured && measured <= outcome.range.high_seconds ? 1 : 0);
    groups[row.text("source") + row.text("group")].emplace_back(outcome.seconds, measured);
  }

  /// For each group with a choice: by how much the layout that is predicted best is slower than the
  /// best.
  std::vector<double> losses() const {
    std::vector<double> all;
    for (const auto& [name, runs] : groups) {
      const auto measured = [](const auto& run) { return run.second; };
      if (runs.size() > 1)
        all.push_back(std::ranges::min(runs).second / std::ranges::min(runs, {}, measured).second -
                      1);
    }
    return all;
  }

  std::vector<std::string> cells(const std::string& name) const {
    const auto share = [](const std::vector<double>& values) {
      return values.empty() ? "-" : percent(mean(values));
    };
    return {name,
            std::to_string(errors.size()),
            std::to_string(unexpressed),
            share(errors),
            share(biases),
            share(within),
            std::to_string(losses().size()),
            share(losses())};
  }

  std::vector<double> errors, biases, within;
  std::map<std::string, std::vector<std::pair<double, double>>> groups;
  int unexpressed = 0;
};

void print_memory_verdicts(const std::vector<Row>& rows, const std::vector<Outcome>& outcomes) {
  std::map<std::string, std::array<int, 4>> counts;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (!outcomes[i].refusal.empty()) continue;
    const bool ran = rows[i].text("status") == "ok";
    for (const std::string& source : {rows[i].text("source"), std::string("~all")}) {
      ++counts[source].at(ran ? 0 : 2);
      counts[source].at(ran ? 1 : 3) += outcomes[i].fits == ran ? 1 : 0;
    }
  }
  std::vector<std::vector<std::string>> table{
      {"source", "ran", "predicted to fit", "out of memory", "predicted so"}};
  for (const auto& [source, each] : counts) {
    std::vector<std::string>& line = table.emplace_back(1, source == "~all" ? "all" : source);
    for (const int count : each) line.push_back(std::to_string(count));
  }
  fmt::print("{}\n", format_table(table, "lrrrr"));
}

}  // namespace

std::string parallel_json(const std::vector<Row>& rows) {
  using Json = nlohmann::ordered_json;
  Json list = Json::array();
  const std::vector<Outcome> outcomes = predict_all(rows);
  for (size_t i = 0; i < rows.size(); ++i) {
    const Outcome& each = outcomes[i];
    list.push_back(!each.refusal.empty() ? Json()
                                         : Json{{"step_seconds", each.seconds},
                                                {"step_seconds_low", each.range.low_seconds},
                                                {"step_seconds_high", each.range.high_seconds},
                                                {"fits", each.fits},
                                                {"peak_bytes", each.peak_bytes},
                                                {"held_out", !may_be_fitted(rows[i])}});
    for (size_t part = 0; each.refusal.empty() && part < kPartNames.size(); ++part)
      list.back()[std::string(kPartNames.at(part)) + "_seconds"] = each.parts.at(part);
  }
  return json_text(list, 1);
}

void check_parallel(const std::vector<Row>& rows, Verdicts& verdicts) {
  const std::vector<Outcome> outcomes = predict_all(rows);
  std::map<std::string, Score> sources;
  Score all;
  std::map<std::string, int> refusals;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (!outcomes[i].refusal.empty()) ++refusals[outcomes[i].refusal];
    if (may_be_fitted(rows[i])) continue;
    sources[rows[i].text("source")].add(rows[i], outcomes[i]);
    all.add(rows[i], outcomes[i]);
  }
  std::vector<std::vector<std::string>> table{{"source", "rows", "unexpressed", "mean error",
                                               "bias", "in range", "groups", "first choice loses"}};
  Errors of_sources, of_choices, outside;
  for (const auto& [name, score] : sources) {
    table.push_back(score.cells(name));
    if (!score.errors.empty()) of_sources.add(1 + mean(score.errors), 1);
  }
  table.push_back(all.cells("all"));
  fmt::print("== Language models, in the groups that no fit has seen\n{}\n",
             format_table(table, "lrrrrrrr"));
  print_memory_verdicts(rows, outcomes);
  for (const auto& [reason, count] : refusals)
    fmt::print("{} not expressed: {}\n", counted(count, "row"), reason);
  if (all.errors.empty()) return;
  fmt::print("The slowest prediction took {}.\n\n",
             format_seconds(std::ranges::max(outcomes, {}, &Outcome::cpu_seconds).cpu_seconds));
  for (const double loss : all.losses()) of_choices.add(1 + loss, 1);
  for (const double is_within : all.within) outside.add(2 - is_within, 1);
  verdicts.add("language models, by source", of_sources, 12);
  if (!all.losses().empty()) verdicts.add("what the first choice loses, by group", of_choices, 5);
  verdicts.add("measurements outside their range", outside, 20);
}

}  // namespace isotrain
