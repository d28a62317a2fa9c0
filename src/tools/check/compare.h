#pragma once

#include <optional>

#include "io/log.h"

namespace isotrain {

/// The log of a run that has reached its end.
bool is_complete(const Log& log);

/// Reads a log that can be compared. One that is empty, or from a run that did not reach its end,
/// is refused: it would agree with anything. A recorded one may be unfinished, since `compare_logs`
/// never finds that such a one agrees.
Log read_complete_log(const Path& path);

/// The parts of a step in the order in which each feeds the next, and then an evaluation.
enum class Phase : uint8_t { Inputs, Rate, Forward, Gradients, Weights, Evaluation };
const char* name_of(Phase phase);

/// Whether runs that part there should differ in some gradient or weight of that step.
constexpr bool lies_in_a_tensor(Phase phase) {
  return phase == Phase::Forward || phase == Phase::Gradients || phase == Phase::Weights;
}

/// Where two runs of one job first differ.
struct Parting {
  int64_t step = 0;  ///< from 1
  Phase phase = Phase::Inputs;
  std::string column;
  std::string tensor = {};  ///< of recorded runs
};

struct Comparison {
  bool identical = false;
  /// What was compared, or the field or the first step in which the runs diverge.
  std::string account;
  bool close = false;  ///< not identical, but within the tolerance
  std::optional<Parting> parting = {};
  /// Of recorded runs: where they first differ by more than rounding explains.
  std::optional<Parting> fault = {};

  bool agrees() const { return identical || close; }
};

/// Compares all steps, and the evaluations that both runs made. That is bit for bit without `rtol`.
/// With it, a real number may differ by that share of the larger, and a count of correct answers by
/// that share of the samples, rounded up. The inputs must still be equal.
Comparison compare_logs(const Log& reference, const Log& other, std::optional<double> rtol = {});

/// |a - b| over the larger magnitude: 0 for two NaNs, and infinite if only one is finite.
double relative_difference(double a, double b);

}  // namespace isotrain
