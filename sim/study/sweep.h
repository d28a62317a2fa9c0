#pragma once

#include "sim/study/goal.h"
#include "sim/study/study.h"

namespace isotrain {

inline constexpr int kMostSweepPoints = 1000;

/// A question for each combination of some flags' and cluster keys' values.
class Sweep {
 public:
  /// Each of `axes` is KEY=A,B,.... `given` are the names of the flags that `base` has from the
  /// user. Refuses an unknown key, or a value that its key does not take.
  Sweep(const Question& base, const std::vector<std::string>& axes,
        const std::set<std::string>& given);

  /// Answers all. A combination that is refused gets a row with the reason, unless all are.
  void run(const Goal& goal = {});

  std::string text() const;
  std::string csv() const;
  /// A list of forecasts, each with its values under "sweep".
  std::string json() const;
  /// The keys on which no result depends.
  std::vector<std::string> idle_keys() const;
  /// Those that are about the sweep as a whole. Each row has them too.
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  struct Row {
    std::vector<std::string> values;
    Question question;
    std::string forecast = {};  ///< JSON
    std::string refusal = {};
  };

  nlohmann::ordered_json points() const;

  std::vector<std::string> shared_settings_;
  std::vector<std::string> warnings_;
  Goal goal_;
  std::vector<std::string> keys_;
  std::vector<Row> rows_;
};

}  // namespace isotrain
