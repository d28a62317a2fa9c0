#pragma once

#include <deque>
#include <set>

#include "sim/planner/profile.h"

namespace isotrain {

/// A job to lay out on a number of ranks.
struct Problem {
  Job job;
  std::shared_ptr<const Network> network;
  Batch batch;
  Cluster cluster;
  Assumptions assumptions;
  int ranks = 1;
  Layout given = {};
  std::set<std::string> named = {};  ///< the fields of `given` that must stay as they are
};

/// What became of one layout.
struct Trial {
  Layout layout;
  std::string refusal = {};    ///< if it cannot be planned or costed
  Prediction prediction = {};  ///< without its simulation, and only the memory if it does not fit
  std::vector<int64_t> excess_bytes = {};  ///< of each stage, over the device's memory or the cap
  Placement placement = {};
  int microbatches = 0;
  std::vector<BlockProfile> profile = {};

  bool fits() const { return refusal.empty() && std::ranges::max(excess_bytes) <= 0; }

  /// A sort key. Layouts that fit come first, by their time; then those that do not, by their
  /// excess; then the refused ones.
  std::pair<int, double> standing() const;
};

/// Plans and simulates each layout once.
class Trials {
 public:
  explicit Trials(const Problem& problem) : problem_(problem) {}

  /// Judges them side by side, with the same results as one after another.
  void prepare(const std::vector<Layout>& layouts);

  const Trial& of(const Layout& layout);
  const std::deque<Trial>& all() const { return all_; }

  /// Instructions planned and tasks simulated. Unlike time, it is the same in every process.
  int64_t work() const { return work_; }

 private:
  /// Returns its work.
  int64_t judge(Trial& trial) const;

  const Problem& problem_;
  std::deque<Trial> all_;
  std::map<std::string, const Trial*> known_;
  int64_t work_ = 0;
};

}  // namespace isotrain
