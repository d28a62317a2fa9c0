#pragma once

#include "tools/calibrate/calibrate.h"

namespace isotrain {

/// Where the ranks are.
struct Machines {
  int nodes = 1;
  int ranks_per_node = 1;
  int busy_per_node = 1;  ///< ranks that have a device to themselves while kernels are timed
  bool is_busy = true;    ///< this rank
};

/// kernels.cpp: every rank by itself runs the job's kernels for two grains, in the order of
/// training and all at the same time, and notes how long each takes. It also finds the runtime's
/// memory.
void probe_kernels(const ResolvedJob& work, Backend& backend, Transport& transport,
                   const Machines& machines, const CalibrationSettings& settings, Cluster& cluster);

/// links.cpp: times each kind of message at a range of sizes.
void probe_links(Backend& backend, Transport& transport, const Machines& machines,
                 TransportChoice choice, Cluster& cluster);

/// Every rank's value.
std::vector<double> from_all(Transport& transport, double own);

/// To four digits, which is more than any timing has.
double rounded(double value);

/// On a GPU, times the libraries' deterministic engines for each tile, records the fastest, and has
/// the backend use them.
void choose_engines(const ResolvedJob& work, Backend& backend, Transport& transport,
                    const CalibrationSettings& settings, Cluster& cluster);

/// For how long a thread that computes keeps a core from one that has yielded it.
double probe_slice_seconds();

}  // namespace isotrain
