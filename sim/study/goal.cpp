#include "sim/study/goal.h"

#include <nlohmann/json.hpp>

#include "base/duration.h"
#include "base/errors.h"
#include "config/cli/json_text.h"
#include "sim/output/report.h"

namespace isotrain {

namespace {

using Json = nlohmann::ordered_json;

Syntax<double> duration() { return {"TIME", parse_duration, real({}).write}; }

double figure(const Json& row, const char* key) { return row.at(key).get<double>(); }

std::string name_of(const Json& row) {
  std::vector<std::string> values;
  for (const auto& [key, value] : row.at("sweep").items())
    values.push_back(key + '=' + (value.is_string() ? value.get<std::string>() : json_text(value)));
  return join(values, ", ");
}

/// `end` is empty for the prediction itself, and "_high" for the slow end of its range.
bool meets(const Goal& goal, const Json& row, const std::string& end) {
  return (!goal.deadline_seconds || row.at("run_seconds" + end) <= *goal.deadline_seconds) &&
         (!goal.budget || row.at("cost" + end) <= *goal.budget);
}

std::string time_and_cost(const Json& row, const std::string& end = "") {
  const Json& cost = row.at("cost" + end);
  return format_seconds(row.at("run_seconds" + end)) +
         (cost.is_null() ? "" : " for " + format_amount(cost.get<double>()));
}

}  // namespace

Options goal_options(Goal& goal) {
  return {option("deadline", goal.deadline_seconds, duration(),
                 "mark a sweep's cheapest row that ends within this time, such as 7d"),
          option("budget", goal.budget, real(kPositive),
                 "mark a sweep's fastest row that costs at most this")};
}

void recommend(const Goal& goal, Json& rows) {
  std::vector<Json*> running;
  for (Json& row : rows) {
    row["recommended"] = false;
    if (row.at("fits").get<bool>()) running.push_back(&row);
  }
  const auto is_priced = [](const Json* row) { return !row->at("cost").is_null(); };
  const bool priced = std::ranges::all_of(running, is_priced);
  if (!priced && (goal.budget || std::ranges::any_of(running, is_priced)))
    refuse(
        "--budget and --deadline compare costs, and a cluster has no price; add --set "
        "cost.per_device_hour=PRICE");
  const char* cheapness = priced ? "cost" : "device_hours";
  const auto rank_by = [&](const char* key) {
    std::stable_sort(running.begin(), running.end(), [&](const Json* a, const Json* b) {
      return figure(*a, key) < figure(*b, key);
    });
  };
  rank_by(goal.deadline_seconds ? cheapness : "run_seconds");
  const auto first_that_meets = [&](const std::string& end) {
    const auto found =
        std::ranges::find_if(running, [&](const Json* row) { return meets(goal, *row, end); });
    return found == running.end() ? nullptr : *found;
  };
  std::string text = "No row fits its devices' memory.";
  if (Json* best = first_that_meets("")) {
    (*best)["recommended"] = true;
    text = fmt::format("Recommended: {}, which takes {}.", name_of(*best), time_and_cost(*best));
    if (const Json* safe = first_that_meets("_high"); safe != best) {
      text += fmt::format(" At the slow end of its range it takes {}, and misses the goal; ",
                          time_and_cost(*best, "_high"));
      text += safe == nullptr ? "so do all rows."
                              : fmt::format("{} meets it even then.", name_of(*safe));
    }
  } else if (!running.empty()) {
    rank_by(goal.deadline_seconds ? "run_seconds" : cheapness);
    text = fmt::format("No row meets the goal. The {} is {}, which takes {}.",
                       goal.deadline_seconds ? "fastest" : "cheapest", name_of(*running[0]),
                       time_and_cost(*running[0]));
  }
  for (Json& row : rows) row["recommendation"] = text;
}

}  // namespace isotrain
