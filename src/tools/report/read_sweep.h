#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace isotrain {

/// One row of iso-sim --sweep. It has figures only if it fits.
struct SweepPoint {
  std::vector<std::pair<std::string, std::string>> values;
  std::string layout;  ///< or why it has none
  bool fits = false;
  int devices = 0;
  double images_per_second = 0;
  double run_seconds = 0;
  double device_hours = 0;
  std::optional<double> cost = {};
  std::string run_range = {}, idle = {}, in_bf16 = {};  ///< as the page shows them, if it has them
  bool is_recommended = false;
  std::vector<std::vector<std::string>> summary = {};
};

struct SweepSummary {
  std::vector<SweepPoint> points;
  std::vector<std::string> notes;
  std::map<std::string, std::string> shared;  ///< what all rows agree on, by the names of flags

  bool empty() const { return points.empty(); }
};

/// Returns no points if the file is JSON of another kind.
SweepSummary read_sweep(const Path& path);

}  // namespace isotrain
