#pragma once

#include "backend/open_backend.h"
#include "comm/transport.h"
#include "runtime/device_context.h"
#include "sim/cluster.h"
#include "workload/resolved_job.h"

namespace isotrain {

struct CalibrationSettings {
  bool tunes_engines = true;
  double seconds = 15;  ///< for which kernels are timed
  Layout memory;        ///< offload or recomputation, for a model that one device cannot hold
  TransportChoice transport = TransportChoice::Auto;
};

struct Calibration {
  Cluster cluster;
  double seconds_for_messages = 0;
};

/// Collective: the cluster that the ranks are on, as a job finds it. Only the root's is whole.
Calibration calibrate(const ResolvedJob& work, Backend& backend, Transport& transport,
                      const CalibrationSettings& settings);

}  // namespace isotrain
