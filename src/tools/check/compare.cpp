#include "tools/check/compare.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "base/errors.h"
#include "base/text.h"
#include "config/difference.h"
#include "tools/check/recorded.h"

namespace isotrain {
namespace {

struct PhaseWords {
  const char* name;
  const char* finding;
};

constexpr std::array<PhaseWords, 6> kPhases{{
    {"inputs", "The inputs diverged first"},
    {"rate", "The learning rate or the loss scale diverged first, on equal inputs"},
    {"forward", "The forward pass diverged first, on equal inputs"},
    {"gradients", "The gradients diverged first, after equal inputs and losses"},
    {"weights", "The weights diverged first, after equal gradients"},
    {"evaluation", "The evaluation diverged first, after equal training"},
}};

Phase phase_of(std::string_view column) {
  if (column == "input_digest" || column == "samples") return Phase::Inputs;
  if (column == "lr" || column == "loss_scale") return Phase::Rate;
  if (column == "loss" || column == "correct") return Phase::Forward;
  return column == "digest" ? Phase::Weights : Phase::Gradients;
}

std::string show(double value) { return fmt::format("{}", value); }
std::string show(int64_t value) { return std::to_string(value); }
std::string show(uint64_t value) { return format_digest(value); }

/// Holds two logs of one job against each other, entry by entry.
class LogComparer {
 public:
  LogComparer(const Log& reference, const Log& other, std::optional<double> rtol)
      : reference_(reference), other_(other), rtol_(rtol) {}

  Comparison compare() {
    if (reference_.steps() != other_.steps()) {
      return {false,
              fmt::format("the runs have {} and {} steps", reference_.steps(), other_.steps())};
    }
    for (int64_t i = 0; i < reference_.steps(); ++i) {
      if (const auto found = difference(reference_.train, i, other_.train, i))
        return parted("at", {i + 1, phase_of(found->column), found->column}, found->values);
    }
    int64_t evaluations = 0;
    const std::vector<int64_t>& steps = other_.eval.step;
    for (int64_t i = 0; i < reference_.evaluations(); ++i) {
      const auto match = std::ranges::lower_bound(steps, reference_.eval.step[i]);
      if (match == steps.end() || *match != reference_.eval.step[i]) continue;
      ++evaluations;
      if (const auto found = difference(reference_.eval, i, other_.eval, match - steps.begin())) {
        return parted("in the evaluation after", {*match, Phase::Evaluation, found->column},
                      found->values);
      }
    }
    if (reference_.steps() + evaluations == 0) return {false, "the runs have no result in common"};
    const std::string extent =
        counted(reference_.steps(), "step") + " and " + counted(evaluations, "evaluation");
    if (identical_) return {true, extent};
    return {false, fmt::format("within {:.1e} in {}", largest_, extent), true};
  }

 private:
  struct Difference {
    std::string column;
    std::string values;
  };

  bool tolerates(std::string_view /*column*/, double a, double b, int64_t /*samples*/) const {
    return relative_difference(a, b) <= rtol_.value_or(0);
  }

  bool tolerates(std::string_view column, int64_t a, int64_t b, int64_t samples) const {
    return column.find("correct") != std::string_view::npos &&
           std::abs(static_cast<double>(a) - static_cast<double>(b)) <=
               std::ceil(rtol_.value_or(0) * static_cast<double>(samples));
  }

  static bool tolerates(std::string_view column, uint64_t /*a*/, uint64_t /*b*/,
                        int64_t /*samples*/) {
    return phase_of(column) != Phase::Inputs;
  }

  /// The first column in which two entries differ too much.
  template <class Group>
  std::optional<Difference> difference(const Group& a, size_t i, const Group& b, size_t j) {
    std::optional<Difference> first;
    Group::for_each_result([&](const char* name, auto member) {
      const auto left = (a.*member)[i];
      const auto right = (b.*member)[j];
      if (first || std::bit_cast<uint64_t>(left) == std::bit_cast<uint64_t>(right)) return;
      identical_ = false;
      if constexpr (std::is_floating_point_v<decltype(left)>)
        largest_ = std::max(largest_, relative_difference(left, right));
      if (rtol_ && tolerates(name, left, right, a.samples[i])) return;
      first = {name, fmt::format("{} against {}", show(left), show(right))};
    });
    return first;
  }

  Comparison parted(const char* where, Parting parting, const std::string& values) const {
    // Within a tolerance, what came earlier is not known to be equal.
    const std::string finding = rtol_ && parting.phase != Phase::Inputs
                                    ? fmt::format("That is beyond --rtol {}", *rtol_)
                                    : kPhases.at(static_cast<size_t>(parting.phase)).finding;
    std::string account = fmt::format("the runs diverge {} step {}: {} is {}. {}", where,
                                      parting.step, parting.column, values, finding);
    return {false, std::move(account), false, std::move(parting)};
  }

  const Log& reference_;
  const Log& other_;
  std::optional<double> rtol_;
  bool identical_ = true;
  double largest_ = 0;
};

}  // namespace

const char* name_of(Phase phase) { return kPhases.at(static_cast<size_t>(phase)).name; }

double relative_difference(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  if (!std::isfinite(a) || !std::isfinite(b)) return std::numeric_limits<double>::infinity();
  return std::abs(a - b) / std::max(std::abs(a), std::abs(b));
}

bool is_complete(const Log& log) {
  return log.finished == 1 && log.steps() == log.planned_steps &&
         log.evaluations() == log.planned_evaluations;
}

Log read_complete_log(const Path& path) {
  Log log = read_log(path);
  if (!is_complete(log) && !log.is_recorded()) {
    refuse("{} is incomplete, with {} of {} steps and {} of {} evaluations; let the run finish",
           path.string(), log.steps(), log.planned_steps, log.evaluations(),
           log.planned_evaluations);
  }
  if (log.steps() + log.evaluations() == 0) {
    refuse("{} is empty, with no step and no evaluation; run at least one step", path.string());
  }
  return log;
}

Comparison compare_logs(const Log& reference, const Log& other, std::optional<double> rtol) {
  if (reference.is_recorded() != other.is_recorded())
    return {false,
            "only one was recorded from PyTorch, so they have no digests in common; compare their "
            "weights as safetensors"};
  if (const auto fields = job_difference(reference.job, other.job)) {
    return {false, "the jobs differ in " + *fields};
  }
  Comparison comparison = reference.is_recorded() ? compare_recorded(reference, other, rtol)
                                                  : LogComparer(reference, other, rtol).compare();
  // If portable runs diverge, whatever sets them apart is a clue.
  const auto difference = comparison.identical ? environment_difference : platform_difference;
  if (const auto fields = difference(reference.environment, other.environment)) {
    comparison.account += "; the environments differ in " + *fields;
  }
  return comparison;
}

}  // namespace isotrain
