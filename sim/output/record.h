#pragma once

#include <string>
#include <vector>

#include "base/files.h"
#include "base/integers.h"

namespace isotrain {

inline constexpr const char* kPredictionFile = "prediction.h5";
inline constexpr const char* kSweepFile = "sweep.json";

/// A prediction as plain data, which outlives its plan; docs/formats.md describes each field.
struct ForecastRecord {
  std::string job, prediction, names;  ///< JSON
  /// An entry for each task of the timeline.
  std::vector<int64_t> rank, stream, function, microbatch;
  std::vector<double> begin_seconds, end_seconds;
};

/// Whether an HDF5 file is a prediction.
bool is_forecast(const Path& path);
ForecastRecord read_forecast(const Path& path);

}  // namespace isotrain
