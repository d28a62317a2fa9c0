#include <sched.h>

#include <thread>

#include "base/clock.h"
#include "base/statistics.h"
#include "tools/calibrate/probes.h"

namespace isotrain {

double probe_slice_seconds() {
  constexpr size_t kYields = 9;
  constexpr double kLeastSeconds = 50e-6;  // a yield that is shorter has kept the core
  constexpr double kPatienceSeconds = 0.2;
  std::vector<double> turns;
  // On a thread of its own, so that the process keeps its cores.
  std::jthread([&] {
    cpu_set_t core{};
    CPU_SET(::sched_getcpu(), &core);
    if (::sched_setaffinity(0, sizeof core, &core) != 0) return;
    const std::jthread rival([](const std::stop_token& stop) {
      while (!stop.stop_requested()) continue;
    });
    for (const Stopwatch all; turns.size() < kYields && all.seconds() < kPatienceSeconds;) {
      const Stopwatch turn;
      std::this_thread::yield();
      if (const double seconds = turn.seconds(); seconds > kLeastSeconds) turns.push_back(seconds);
    }
  }).join();
  return turns.empty() ? 0 : median(turns);
}

}  // namespace isotrain
