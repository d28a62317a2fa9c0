#pragma once

#include "compiler/launches.h"
#include "config/job.h"
#include "sim/parts.h"
#include "sim/step_simulation.h"

namespace isotrain {

using TimeSplit = ArrayOver<Part, kPartNames.size(), double>;

struct Prediction {
  struct Stage {
    TimeSplit seconds{};  ///< the mean of its ranks
    MemoryUse memory;     ///< of its largest rank
    int64_t overhead_bytes = 0;
    int64_t peak_bytes = 0;
  };

  double step_seconds = 0;  ///< under THOR, the mean over a period of its refreshes
  double images_per_second = 0;
  double peak_share =
      0;  ///< the model's FLOPs, without any that are repeated, over all devices' peak
  TimeSplit seconds{};  ///< the mean of all ranks
  std::vector<Stage> stages;
  int nodes = 0;
  int devices = 0;
  int64_t peak_bytes = 0;         ///< on the fullest device, with the runtime's overhead
  int64_t memory_bytes = 0;       ///< without the headroom
  int64_t host_bytes = 0;         ///< of a node's ranks together, if all are of the neediest stage
  int64_t host_memory_bytes = 0;  ///< 0 if that is no limit
  GpuWork work;                   ///< of the rank that computes longest
  StepSimulation simulation;      ///< of a plain step; it points into the plan

  int64_t host_excess_bytes() const {
    return host_memory_bytes > 0 ? std::max<int64_t>(host_bytes - host_memory_bytes, 0) : 0;
  }
  bool fits() const { return peak_bytes <= memory_bytes && host_excess_bytes() == 0; }
};

/// The memory alone, which needs no simulation.
Prediction predict_memory(const Plan& plan, const Cluster& cluster,
                          const Assumptions& assumptions = {});

/// Predicts the plan's first kind of step, which is its full training step if it has one.
Prediction simulate(const Plan& plan, const Job& job, const Cluster& cluster,
                    const Assumptions& assumptions = {});

/// The `Assumptions::kernel_factor` at which one device alone, with `batch`, reaches
/// a measured throughput.
double kernel_factor_for(double images_per_second, const std::shared_ptr<const Network>& network,
                         const Job& job, const Batch& batch, Cluster cluster,
                         const std::optional<Eager>& eager = {});

}  // namespace isotrain
