#pragma once

#include <nlohmann/json_fwd.hpp>

#include <array>
#include <optional>

#include "sim/output/record.h"
#include "sim/parts.h"
#include "tools/report/timeline.h"

namespace isotrain {

/// As the keys of iso-sim's JSON have them, before "_bytes".
inline constexpr std::array kMemoryKinds{"weight",    "gradient", "optimizer", "activation",
                                         "workspace", "overhead", "host"};

/// What the page shows of a prediction.
struct PredictionSummary {
  struct Stage {
    std::array<int64_t, kMemoryKinds.size()> bytes{};
    int64_t peak_bytes = 0;
  };

  /// A layout that a search has tried.
  struct Candidate {
    std::string layout;
    std::string why_it_lost;
    bool fits = false;
    double step_seconds = 0;
    double images_per_second = 0;
    int64_t peak_bytes = 0;
    std::array<double, kPartNames.size()> seconds{};
  };

  std::string job;  ///< JSON
  std::string cluster;
  std::vector<std::vector<std::string>> summary;  ///< the terminal's lines, and its warnings
  int64_t ranks = 0;
  int64_t memory_bytes = 0;
  Candidate chosen;
  std::vector<Stage> stages;
  Timeline timeline;
  std::vector<Candidate> search;  ///< the best first
  std::vector<std::string> faster_jobs;
};

/// A label and a text for each line that the terminal has of a prediction. One of release 0.3 has
/// only its figures stored, and gets lines for its range and for what is not validated.
std::vector<std::vector<std::string>> lines_of(const nlohmann::json& prediction);

/// `source` names the record in a refusal.
PredictionSummary summary_of(const ForecastRecord& record, const std::string& source);

}  // namespace isotrain
