#pragma once

#include "compiler/trace.h"
#include "sim/costs/kernel_costs.h"
#include "sim/folding.h"
#include "sim/pytorch/eager.h"

namespace isotrain {

/// What a simulation takes for granted beside the cluster.
struct Assumptions {
  double kernel_factor = 1;  ///< on the time of every kernel
  int gradient_bytes = 0;    ///< of an element on the wire; 0 for the plan's own
  bool folds = true;
  bool each_instruction = false;    ///< a task for each, and not for each unbroken run of kernels
  std::optional<Eager> eager = {};  ///< PyTorch runs the plan's ops
  std::optional<int> loader_threads = {};
  double lean = 0;  ///< -1 for the fast end of each uncertainty, and 1 for the slow
};

/// A run of kernels, a copy or a message of one rank.
struct Task {
  Span span;
  double moves_from = 0;         ///< a message waits until then for the other ranks
  double work_seconds = 0;       ///< of kernels and copies, on a device that does nothing else
  std::vector<Span> parts = {};  ///< each kernel, where threads share the run and that is asked for
  double jitter_seconds = 0;     ///< what the wait for the slowest device adds to that
  double message_seconds = 0;    ///< of the collectives among the kernels
  double dispatch_seconds = 0;   ///< in which the device waits for the host's next launch
};

struct StepSimulation {
  Folding folding;
  std::vector<std::vector<Task>> tasks;  ///< of each rank of the folding, in the order of issue
  double busy_until = 0;
  double seconds = 0;  ///< later than that if the next step's input is not ready
  std::array<double, kSourceNames.size()> work_by_source{};
};

/// Runs a program with costs in place of kernels and messages.
StepSimulation simulate_step(const Plan& plan, const Program& program, const Cluster& cluster,
                             const Assumptions& assumptions);

/// The mean of the largest of `count` standard normal values.
double expected_maximum(int count);

}  // namespace isotrain
