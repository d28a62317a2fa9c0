#include "sim/study/sweep.h"

#include <nlohmann/json.hpp>

#include "base/csv.h"
#include "base/stopping.h"

namespace isotrain {

namespace {

using Json = nlohmann::ordered_json;

constexpr std::array kColumns{"layout",
                              "devices",
                              "fits",
                              "step_seconds",
                              "step_seconds_low",
                              "step_seconds_high",
                              "images_per_second",
                              "peak_bytes",
                              "run_seconds",
                              "device_hours",
                              "cost",
                              "kilowatt_hours",
                              "goodput",
                              "best_checkpoint_seconds"};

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
  const Json number = Json::parse(text, nullptr, false);
  return number.is_number() ? number : Json(to_unicode(text));
}

std::string csv_field(const Json& value) {
  if (value.is_string()) return csv_text(value.get<std::string>());
  return value.is_null() ? "" : value.dump();
}

}  // namespace

Sweep::Sweep(const Question& base, const std::vector<std::string>& axes,
             const std::set<std::string>& given)
    : rows_{{{}, base}} {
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

void Sweep::run() {
  for (Row& row : rows_) {
    stop_if_asked();
    try {
      const Study study(row.question);
      Forecast forecast = study.forecast();
      forecast.search = nullptr;
      row.forecast = forecast_json(forecast);
    } catch (const InputError& error) {
      row.refusal = error.what();
    }
  }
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

std::string Sweep::json() const {
  Json list = Json::array();
  for (const Row& row : rows_) {
    Json& point = list.emplace_back();
    for (size_t i = 0; i < keys_.size(); ++i) point["sweep"][keys_[i]] = value_of(row.values[i]);
    point.update(row.refusal.empty() ? Json::parse(row.forecast)
                                     : Json{{"fits", false}, {"refusal", to_unicode(row.refusal)}});
  }
  return list.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string Sweep::csv() const {
  std::vector<std::string> columns(kColumns.begin(), kColumns.end());
  columns.emplace_back("refusal");
  std::erase_if(columns, [&](const auto& name) { return std::ranges::count(keys_, name) > 0; });
  std::string text = join(keys_, ",") + ',' + join(columns, ",") + '\n';
  for (const Json& point : Json::parse(json())) {
    std::vector<std::string> fields;
    for (const Json& value : point.at("sweep")) fields.push_back(csv_field(value));
    for (const std::string& name : columns) fields.push_back(csv_field(point.value(name, Json())));
    text += join(fields, ",") + '\n';
  }
  return text;
}

std::string Sweep::text() const {
  std::vector<std::vector<std::string>> rows{keys_};
  rows[0].insert(rows[0].end(), {"devices", "step", "images/s", "peak memory", "run",
                                 "device-hours", "cost", "layout"});
  for (const Row& row : rows_) {
    std::vector<std::string>& line = rows.emplace_back(row.values);
    if (!row.refusal.empty()) {
      line.resize(rows[0].size() - 1, "-");
      line.push_back(row.refusal);
      continue;
    }
    const Json point = Json::parse(row.forecast);
    const auto number = [&](const char* key) { return point.at(key).get<double>(); };
    line.insert(
        line.end(),
        {point.at("devices").dump(), format_seconds(number("step_seconds")),
         fmt::format("{:.1f}", number("images_per_second")), format_bytes(point.at("peak_bytes")),
         format_seconds(number("run_seconds")), format_amount(number("device_hours")),
         point.at("cost").is_null() ? "-" : format_amount(number("cost")),
         point.at("layout").get<std::string>() +
             (point.at("fits").get<bool>() ? "" : " DOES NOT FIT")});
  }
  return format_table(rows, std::string(keys_.size(), 'l') + "rrrrrrrl");
}

}  // namespace isotrain
