#include "base/parallel_for.h"

#include <atomic>
#include <future>
#include <vector>

#include "base/stopping.h"

namespace isotrain {

void parallel_for(std::int64_t count, int threads, const std::function<void(std::int64_t)>& work) {
  std::atomic<std::int64_t> next = 0;
  const auto take_some = [&, stop = StopScope::token()] {
    const StopScope scope(stop);
    for (std::int64_t i = next++; i < count; i = next++) work(i);
  };
  std::vector<std::future<void>> running(std::min<std::int64_t>(threads, count));
  for (std::future<void>& each : running) each = std::async(std::launch::async, take_some);
  for (std::future<void>& each : running) each.get();
}

}  // namespace isotrain
