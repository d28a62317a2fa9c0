#pragma once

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
};

/// Returns no points if the file is JSON of another kind.
std::vector<SweepPoint> read_sweep(const Path& path);

}  // namespace isotrain
