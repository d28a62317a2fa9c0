#pragma once

#include "sim/simulate.h"
#include "tests/harness/local_run.h"

namespace isotrain {

/// Nodes of four GPUs of one TFLOP/s, with everything else as good as free.
inline Cluster ideal_cluster() {
  Cluster cluster;
  cluster.device = {.name = "",
                    .fp32_tflops = 1,
                    .memory_gib = 1000,
                    .memory_gb_per_s = 1e12,
                    .host_gb_per_s = 1e12};
  cluster.node = {.devices = 4, .link_gb_per_s = 1e12};
  cluster.network.gbit_per_nic = 1e12;
  return cluster;
}

inline ResolvedJob synthetic(const std::string& flags) {
  return resolve_job(job_from("--data synthetic " + flags));
}

/// Its simulation has no tasks, since they would point into a plan that is gone.
inline Prediction predict(const std::string& flags, const std::string& layout,
                          const Cluster& cluster = ideal_cluster(),
                          const Assumptions& assumptions = {}) {
  const ResolvedJob work = synthetic(flags);
  Prediction prediction = simulate(work.plan(parse_layout(layout), cluster.target(), false),
                                   work.job, cluster, assumptions);
  prediction.simulation.tasks.clear();
  return prediction;
}

}  // namespace isotrain
