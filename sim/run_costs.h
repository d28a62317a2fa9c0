#pragma once

#include <functional>

#include "sim/step_simulation.h"

namespace isotrain {

/// Instructions that follow each other on one stream, with no wait in between.
struct KernelRun {
  int first, last;
  std::array<double, kSourceNames.size()> seconds{};
  double length_seconds = 0;  ///< less than their sum, where threads share them
  std::vector<std::pair<double, double>> times = {};  ///< then, when each begins and ends
  double message_seconds = 0, dispatch_seconds = 0;   ///< as in `Task`, and beside its length
};

/// The times of a plan's functions, under a simulation's assumptions, on a device that does nothing
/// else.
class RunCosts {
 public:
  using ReachOf = std::function<Reach(const Route&)>;

  RunCosts(const Plan& plan, const Program& program, const Cluster& cluster,
           const Assumptions& assumptions);

  /// Only the first call for a function asks where its collectives reach: no two stages share one.
  const std::vector<KernelRun>& runs_of(int function, const ReachOf& reach_of);

  double host_seconds(double us) const;
  /// The factor on a message's time at the end of the range that is being simulated.
  double leaning(const Reach& reach) const;

  const std::optional<EagerCosts>& eager() const { return eager_; }
  /// Null without one.
  const Library* library() const { return library_; }

 private:
  struct Pace;

  bool is_cpu() const { return cluster_.kind() == DeviceKind::Cpu; }
  void append(KernelRun& run, const Instruction& instruction, double seconds,
              std::vector<double>& threads) const;
  void add_to_run(KernelRun& run, const Instruction& instruction, const ReachOf& reach_of,
                  Pace& pace, std::vector<double>& threads);
  double leaning(double uncertainty) const;
  double leaning(Source source) const;
  LocalCost local_cost(const Instruction& instruction);
  double cache_factor(int block) const;

  const Plan& plan_;
  const Program& program_;
  const Cluster& cluster_;
  const Assumptions& assumptions_;
  KernelCosts costs_;
  std::optional<EagerCosts> eager_;
  const Library* library_ = nullptr;
  double factor_ = 1;
  std::vector<std::optional<LocalCost>> known_costs_;
  std::vector<int64_t> launches_;  ///< PyTorch's, for each kernel whose cost is known
  std::map<int, std::vector<KernelRun>> runs_;
};

}  // namespace isotrain
