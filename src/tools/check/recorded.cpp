#include "tools/check/recorded.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.h"
#include "base/text_file.h"
#include "config/recorded_job.h"
#include "tools/check/table_pair.h"

namespace isotrain {

namespace {

constexpr double kGradientFloor = 0.1;
constexpr double kWeightFloor = 1;

/// The largest distances that rounding explains, from those that the steps before have shown.
class Rounding {
 public:
  Rounding(const Log& reference, const Log& other)
      : epsilon_(std::max(epsilon_of(reference), epsilon_of(other))) {}

  void saw(double distance) { seen_ = std::max(seen_, distance); }
  double seen() const { return seen_; }

  /// Of a few operations on equal operands.
  double of_update() const { return 30 * epsilon_; }
  /// Of what changes smoothly with the weights, as a loss does.
  double smooth() const { return std::max(std::min(1000 * epsilon_, 0.1), kGrowth * seen_); }
  /// A nudge of d switches about that share of the ReLUs, which moves a gradient by its root.
  double of_gradient() const {
    return std::max({std::min(150 * std::sqrt(std::max(epsilon_, seen_)), kGross), kGrowth * seen_,
                     10 * std::sqrt(seen_)});
  }
  /// Adam turns a gradient that is all rounding into a whole step, which BatchNorm's means follow.
  double of_buffer(double of_parameters) const {
    return std::max(smooth(), kGrowth * of_parameters);
  }
  /// The same nudge to a gradient switches about that share of the signs of Adam's step.
  double of_move() const { return std::max(kGross, 10 * std::sqrt(seen_)); }

 private:
  static constexpr double kGrowth = 30;  ///< in one step, at most
  static constexpr double kGross = 0.3;

  static double epsilon_of(const Log& log) {
    const std::string precision = field_of(log.environment, "precision");
    if (precision == "bf16") return 0x1p-7;
    if (precision == "fp16" || precision == "tf32") return 0x1p-10;
    return precision == "fp64" ? 0x1p-52 : 0x1p-23;
  }

  double epsilon_;
  double seen_ = 0;
};

class RecordedComparer {
 public:
  RecordedComparer(const Log& reference, const Log& other, std::optional<double> rtol)
      : reference_(reference),
        other_(other),
        rtol_(rtol),
        rounding_(reference, other),
        inputs_(reference.inputs, other.inputs),
        gradients_(reference.gradients, other.gradients, kGradientFloor),
        weights_(reference.weights, other.weights, kWeightFloor),
        parameters_(reference.gradients.names.begin(), reference.gradients.names.end()) {}

  Comparison compare() {
    const int64_t steps = std::min(reference_.steps(), other_.steps());
    compare_start();
    for (step_ = 1; step_ <= steps && !(fault_ && parting_); ++step_) {
      compare_inputs();
      compare_rate();
      compare_loss(true);
      compare_gradients();
      compare_weights();
      compare_loss(false);
    }
    if (parting_ && fault_ && fault_->place.step == parting_->place.step) parting_ = fault_;
    Comparison result{false, account(steps)};
    if (parting_) result.parting = parting_->place;
    if (fault_) result.fault = fault_->place;
    if (parting_ || !obstacle().empty()) return result;
    result.identical = identical_;
    result.close = !identical_;
    return result;
  }

 private:
  struct Finding {
    Parting place;
    std::string words;
  };

  enum class Cause : bool { Rounding, Fault };
  static Cause fault_if(bool holds) { return holds ? Cause::Fault : Cause::Rounding; }

  void note(Phase phase, const char* column, const std::string& tensor, double distance,
            Cause cause, const std::string& words) {
    identical_ = false;
    largest_ = std::max(largest_, distance);
    const Finding finding{{step_, phase, column, tensor}, words};
    if (!parting_ && (!rtol_ || distance > *rtol_)) parting_ = finding;
    if (!fault_ && cause == Cause::Fault) fault_ = finding;
  }

  void note(Phase phase, const char* noun, const Gap& gap, Cause cause) {
    const std::string subject = fmt::format("{} {}", noun, excerpt(*gap.name));
    std::string words = fmt::format("{} is off by {:.1e} of its scale", subject, gap.distance);
    if (gap.factor && cause == Cause::Fault)
      words = fmt::format("{} is {:.6g} times the reference's", subject, *gap.factor);
    if (gap.spread > rounding_.smooth())
      words = fmt::format(
          "{} differs between one run's replicas by {:.1e} of its scale, as when an all-reduce is "
          "missing",
          subject, gap.spread);
    note(phase, phase == Phase::Gradients ? "grad_digest" : "digest", *gap.name,
         std::max(gap.distance, gap.spread), cause, words);
  }

  void compare_start() {
    for (const Gap& gap : weights_.gaps(0)) {
      if (!gap.differs) continue;
      note(Phase::Weights, "the starting value of", gap,
           fault_if(std::max(gap.distance, gap.spread) > rounding_.of_update()));
    }
  }

  void compare_inputs() {
    if (reference_.inputs.names.empty() || other_.inputs.names.empty()) return;
    const int64_t i = step_ - 1;
    if (reference_.train.input_digest[i] == other_.train.input_digest[i]) return;
    const std::vector<Gap> gaps = inputs_.gaps(i);
    const auto first = std::ranges::find_if(gaps, &Gap::differs);
    const std::string& name = first != gaps.end() ? *first->name : reference_.inputs.names[0];
    std::string words = first != gaps.end() ? excerpt(name) + " holds other samples"
                                            : "the samples' inputs are paired otherwise";
    if (reference_.train.samples[i] != other_.train.samples[i])
      words = fmt::format("the batch has {} samples against {}", other_.train.samples[i],
                          reference_.train.samples[i]);
    if (first == gaps.end() && !inputs_.mismatch().empty()) words = inputs_.mismatch();
    note(Phase::Inputs, "input_digest", name, HUGE_VAL, Cause::Fault,
         words + ", so look at the sampler and the augmentation");
  }

  void compare_rate() {
    const double a = reference_.train.lr[step_ - 1];
    const double b = other_.train.lr[step_ - 1];
    if (const double distance = relative_difference(a, b); distance > 0)
      note(Phase::Rate, "lr", "lr", distance, fault_if(distance > 0x1p-20),
           fmt::format("the learning rate is {} against {}", b, a));
  }

  /// Ranks round a mean otherwise than one process does. So the loss comes before the gradients
  /// only where it is further off than that.
  void compare_loss(bool if_far) {
    constexpr double kFloor = 0.01;  // of the first loss
    const double a = reference_.train.loss[step_ - 1];
    const double b = other_.train.loss[step_ - 1];
    const double distance = relative_difference(a, b);
    if (distance == 0) return;
    const double larger = std::max(std::abs(a), std::abs(b));
    const double floored =
        distance * std::min(1.0, larger / (kFloor * std::abs(reference_.train.loss[0])));
    const Cause cause = fault_if(floored > rounding_.smooth());
    if (if_far == (cause == Cause::Fault))
      note(Phase::Forward, "loss", "loss", distance, cause,
           fmt::format("the loss is {} against {}", b, a));
    if (!if_far) rounding_.saw(floored);
  }

  void compare_gradients() {
    if (reference_.train.skipped[step_ - 1] != other_.train.skipped[step_ - 1])
      note(Phase::Gradients, "skipped", "optimizer", HUGE_VAL, Cause::Fault,
           "only one of the optimizers has stepped");
    std::vector<Gap> gaps = gradients_.gaps(step_ - 1);
    std::ranges::reverse(gaps);  // from the output
    double furthest = 0;
    for (const Gap& gap : gaps) furthest = std::max(furthest, gap.distance);
    const auto is_scaled = [&](const Gap& gap) {
      return gap.factor && gap.distance > rounding_.smooth();
    };
    // Clipping also scales all gradients, by a small share of what rounding has done to some.
    const auto jumps = [&](const Gap& gap) {
      return (is_scaled(gap) && std::abs(gap.factor.value_or(1) - 1) > furthest / 2) ||
             gap.spread > rounding_.smooth() || gap.distance > rounding_.of_gradient();
    };
    const bool any_jumps = std::ranges::any_of(gaps, jumps);
    for (const Gap& gap : gaps) {
      if (gap.differs)
        note(Phase::Gradients, "the gradient of", gap,
             fault_if(jumps(gap) || (any_jumps && is_scaled(gap))));
    }
    rounding_.saw(furthest);
  }

  void compare_weights() {
    const std::vector<Gap> gaps = weights_.gaps(step_);
    if (std::ranges::none_of(gaps, &Gap::differs)) return;
    double of_parameters = 0;
    for (const Gap& gap : gaps)
      of_parameters = std::max(of_parameters, parameters_.contains(*gap.name) ? gap.distance : 0);
    const TablePair::Moves moves =
        weights_.moves(step_, reference_.gradients, rounding_.of_update());
    const std::string* jumped = moves.distance > rounding_.of_move() ? moves.furthest : moves.stuck;
    for (const Gap& gap : gaps) {
      if (!gap.differs) continue;
      const bool is_parameter = parameters_.contains(*gap.name);
      const bool is_far = is_parameter
                              ? rounding_.seen() == 0 && gap.distance > rounding_.of_update()
                              : gap.distance > rounding_.of_buffer(of_parameters);
      note(Phase::Weights, is_parameter ? "the weight" : "the buffer", gap,
           fault_if(is_far || gap.name == jumped || gap.spread > rounding_.smooth()));
    }
  }

  /// Why the runs cannot agree, whatever their common steps show.
  std::string obstacle() const {
    if (!weights_.mismatch().empty()) return "the models differ: " + weights_.mismatch();
    if (!is_complete(reference_) || !is_complete(other_)) return "one of the runs has not ended";
    if (reference_.steps() == other_.steps()) return "";
    return fmt::format("the runs have {} and {} steps", reference_.steps(), other_.steps());
  }

  std::string cause(int64_t steps) const {
    if (!fault_) {
      return fmt::format(
          "That is rounding, which grows until the weights are {:.1e} of their norm apart after {}",
          weights_.distance(steps, &reference_.gradients), counted(steps, "step"));
    }
    if (parting_ && fault_->place.step == parting_->place.step)
      return "That is a fault, since the difference jumps";
    return fmt::format("The difference jumps at step {}, which is a fault: {}", fault_->place.step,
                       fault_->words);
  }

  std::string account(int64_t steps) const {
    const std::string obstacle = this->obstacle();
    std::string text = counted(steps, "step");
    if (parting_) {
      text = fmt::format("the runs diverge at step {}{}: {}. {}", parting_->place.step,
                         rtol_ ? fmt::format(", beyond --rtol {}", *rtol_) : "", parting_->words,
                         cause(steps));
    } else if (!identical_) {
      text = fmt::format("within {:.1e} in {}. {}", largest_, text, cause(steps));
    } else if (!obstacle.empty()) {
      return fmt::format("{}; what both have is equal in {}", obstacle, text);
    }
    if (reference_.inputs.names.empty() || other_.inputs.names.empty())
      text += "; the inputs were not recorded";
    return obstacle.empty() ? text : fmt::format("{}; besides, {}", text, obstacle);
  }

  const Log& reference_;
  const Log& other_;
  std::optional<double> rtol_;
  Rounding rounding_;
  TablePair inputs_, gradients_, weights_;
  std::set<std::string_view> parameters_;
  int64_t step_ = 1;
  bool identical_ = true;
  double largest_ = 0;
  std::optional<Finding> parting_, fault_;
};

}  // namespace

Comparison compare_recorded(const Log& reference, const Log& other, std::optional<double> rtol) {
  return RecordedComparer(reference, other, rtol).compare();
}

double weight_distance(const Log& reference, const Log& other, int64_t steps) {
  return TablePair(reference.weights, other.weights).distance(steps, &reference.gradients);
}

}  // namespace isotrain
