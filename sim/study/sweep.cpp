#include "sim/study/sweep.h"

#include <nlohmann/json.hpp>

#include "base/stopping.h"
#include "config/cli/json_text.h"
#include "sim/output/sweep_table.h"

namespace isotrain {

namespace {

using Json = nlohmann::ordered_json;

Options flags_of(Question& question) {
  RunHabits& habits = question.habits;
  Options flags{
      option("eval-every", habits.eval_every, integer(1, 1 << 20), ""),
      option("checkpoint-every", habits.checkpoint_every, long_integer(1, int64_t{1} << 40), ""),
      option("no-eval", habits.no_eval, on_off(), ""),
      option("no-checkpoint", habits.no_checkpoint, on_off(), ""),
      option("loader-threads", question.loader_threads, integer(1, 256), "")};
  for (const Options& more :
       {job_options(question.job), layout_options(question.layout), question_options(question)})
    flags.insert(flags.end(), more.begin(), more.end());
  return flags;
}

void set(Question& question, const std::string& key, const std::string& value,
         const std::set<std::string>& given) {
  const Options flags = flags_of(question);
  if (const Option* flag = find_option(flags, key)) {
    if (given.contains(flag->rival))
      refuse("--sweep {} and --{} exclude each other; keep one", key, flag->rival);
    assign(*flag, value, "--sweep " + key);
    question.named.merge(named_fields({fmt::format("--{}={}", flag->name, value)}));
  } else if (key.find('.') != std::string::npos) {
    load_cluster(usual_preset(DeviceKind::Cuda), {key + '=' + value});
    question.settings.push_back(key + '=' + value);
  } else {
    refuse("--sweep {} is neither a flag that a prediction depends on nor a key of a cluster{}",
           key, suggest_option(flags, key));
  }
}

Json value_of(const std::string& text) {
  const Json number = json_of<Json>(text, /*throws=*/false);
  return number.is_number() ? number : Json(to_unicode(text));
}

}  // namespace

Sweep::Sweep(const Question& base, const std::vector<std::string>& axes,
             const std::set<std::string>& given)
    : shared_settings_(base.settings), rows_{{{}, base}} {
  for (const std::string& axis : axes) {
    const size_t equals = axis.find('=');
    std::string key(trim(axis.substr(0, equals)));
    key.erase(0, key.find_first_not_of('-'));
    const std::vector<std::string> values =
        list_items(equals == std::string::npos ? "" : axis.substr(equals + 1));
    if (key.empty() || values.empty() || std::ranges::count(values, "") > 0)
      refuse("--sweep '{}': expected KEY=A,B,..., such as nodes=1,2,4", axis);
    const auto is_same = [&](const std::string& other) {
      return replace_all(other, "_", "-") == replace_all(key, "_", "-");
    };
    if (std::ranges::any_of(keys_, is_same)) refuse("--sweep {} is given twice; keep one", key);
    if (rows_.size() * values.size() > kMostSweepPoints)
      refuse("the sweep has over {} combinations; give fewer values", kMostSweepPoints);
    keys_.push_back(key);
    std::vector<Row> rows;
    for (const Row& before : rows_) {
      for (const std::string& value : values) {
        Row& row = rows.emplace_back(before);
        row.values.push_back(value);
        set(row.question, key, value, given);
      }
    }
    rows_ = std::move(rows);
  }
  for (const Row& row : rows_) {
    if (row.question.cluster.empty()) refuse("no cluster is given; add --cluster, or sweep it");
    load_cluster(row.question.cluster, row.question.settings);
  }
}

void Sweep::run(const Goal& goal) {
  goal_ = goal;
  std::vector<std::string> idle = shared_settings_;
  for (Row& row : rows_) {
    stop_if_asked();
    try {
      const Study study(row.question);
      Forecast forecast = study.report();
      forecast.search = nullptr;
      row.forecast = forecast_json(forecast);
      const std::vector<std::string> here = idle.empty() ? idle : study.idle_settings();
      std::erase_if(idle, [&](const std::string& setting) { return !is_among(setting, here); });
    } catch (const InputError& error) {
      row.refusal = error.what();
    }
  }
  for (const std::string& setting : idle)
    warnings_.push_back(fmt::format("--set {} changes nothing in these predictions", setting));
  for (const std::string& key : idle_keys())
    warnings_.push_back(fmt::format("--sweep {} changes nothing in these predictions", key));
  if (std::ranges::all_of(rows_, [](const Row& row) { return row.forecast.empty(); }))
    refuse("{}", rows_[0].refusal);
}

std::vector<std::string> Sweep::idle_keys() const {
  std::vector<std::string> idle;
  for (int key = 0; key < count_of(keys_); ++key) {
    std::map<std::vector<std::string>, std::set<std::string>> results;
    for (const Row& row : rows_) {
      std::vector<std::string> others = row.values;
      others.erase(others.begin() + key);
      results[others].insert(row.forecast);
    }
    if (results.size() < rows_.size() &&
        std::ranges::all_of(results, [](const auto& entry) { return entry.second.size() == 1; }))
      idle.push_back(keys_[key]);
  }
  return idle;
}

Json Sweep::points() const {
  Json list = Json::array();
  for (const Row& row : rows_) {
    Json& point = list.emplace_back();
    for (size_t i = 0; i < keys_.size(); ++i) point["sweep"][keys_[i]] = value_of(row.values[i]);
    point.update(row.refusal.empty() ? json_of<Json>(row.forecast)
                                     : Json{{"fits", false}, {"refusal", to_unicode(row.refusal)}});
    for (const std::string& warning : warnings_) {
      if (row.refusal.empty()) point["warnings"].push_back(to_unicode(warning));
    }
  }
  if (goal_.is_given()) recommend(goal_, list);
  return list;
}

std::string Sweep::json() const { return lenient_json_text(points(), 2) + '\n'; }

std::string Sweep::csv() const { return sweep_csv(points()); }

std::string Sweep::text() const { return sweep_text(points()); }

}  // namespace isotrain
