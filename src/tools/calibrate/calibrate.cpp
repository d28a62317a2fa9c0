#include <set>

#include "base/clock.h"
#include "base/process.h"
#include "base/statistics.h"
#include "comm/agreement.h"
#include "tools/calibrate/probes.h"

namespace isotrain {

namespace {

/// Also gives the cluster its nodes and devices.
Machines find_machines(Backend& backend, Transport& transport, Cluster& cluster) {
  const std::vector<std::string> hosts = transport.all_gather(machine_name());
  const std::vector<std::string> devices = transport.all_gather(backend.identity());
  const int rank = transport.local_ranks().begin;
  const auto per_node = static_cast<int>(std::ranges::count(hosts, hosts[0]));
  const int nodes = count_of(std::set(hosts.begin(), hosts.end()));
  for (int other = 0; other < count_of(hosts); ++other) {
    if (nodes * per_node == count_of(hosts) && hosts[other] == hosts[other - other % per_node])
      continue;
    throw SharedFailure({kExitBadInput,
                         "the ranks must fill the hosts in order, the same number on each; with "
                         "mpirun, add --map-by ppr:N:node"});
  }

  const bool is_cpu = backend.kind() == DeviceKind::Cpu;
  const int here = is_cpu ? machine_processors()
                          : count_of(std::set(devices.begin(), devices.begin() + per_node));
  cluster.node.devices = nodes > 1 ? per_node : static_cast<int>(from_all(transport, here)[0]);
  cluster.node.shared = nodes == 1;
  cluster.device.memory_gib = rounded(static_cast<double>(backend.memory_bytes()) / 0x1p30 /
                                      (is_cpu ? cluster.node.devices : 1));
  cluster.host.cores = is_cpu ? 0 : machine_processors();
  const int busy = std::min(per_node, static_cast<int>(from_all(transport, here)[0]));
  return {nodes, per_node, busy, rank % per_node < busy};
}

}  // namespace

std::vector<double> from_all(Transport& transport, double own) {
  std::vector<double> values;
  for (const std::string& text : transport.all_gather(fmt::format("{}", own)))
    values.push_back(std::stod(text));
  return values;
}

double rounded(double value) { return std::stod(fmt::format("{:.4g}", value)); }

Calibration calibrate(const ResolvedJob& work, Backend& backend, Transport& transport,
                      const CalibrationSettings& settings) {
  Cluster cluster;
  cluster.device.name = backend.kind() == DeviceKind::Cpu ? "a core of this CPU" : backend.name();
  const Machines machines = find_machines(backend, transport, cluster);
  if (settings.tunes_engines) choose_engines(work, backend, transport, settings, cluster);
  probe_kernels(work, backend, transport, machines, settings, cluster);
  if (backend.kind() == DeviceKind::Cpu)
    cluster.host.slice_us = rounded(median(from_all(transport, 1e6 * probe_slice_seconds())));
  const Stopwatch messages;
  if (transport.ranks() > 1) probe_links(backend, transport, machines, settings.transport, cluster);
  return {cluster, messages.seconds()};
}

}  // namespace isotrain
