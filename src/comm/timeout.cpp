#include "comm/timeout.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "base/errors.h"

namespace isotrain {
namespace {

/// The other ranks began to wait up to a step later, and the abort would cut them off.
std::chrono::duration<double> time_for_the_others(double timeout_seconds) {
  return std::chrono::duration<double>(std::clamp(timeout_seconds / 2, 2.0, 60.0));
}

constexpr unsigned kLongestAbortSeconds = 30;

}  // namespace

void enforce_timeout(Transport& transport, const char* program, double seconds) {
  if (seconds == 0) return;
  const Range local = transport.local_ranks();
  const bool alone = local.size() == transport.ranks();
  const std::string who = alone ? "the run" : fmt::format("rank {}", local.begin);
  const char* remedy = alone ? "if that is only slow, raise --timeout"
                             : "look at a rank that waits for no other or says nothing, or raise "
                               "--timeout";
  transport.watchdog().arm(seconds, [=, &transport](const std::string& account) {
    report(program, {kExitFailed,
                     fmt::format("{} has waited {:g} s {}; {}", who, seconds, account, remedy)});
    if (!alone) std::this_thread::sleep_for(time_for_the_others(seconds));
    ::alarm(kLongestAbortSeconds);  // the abort may need the very link that has failed
    transport.abort(kExitFailed);
    std::_Exit(kExitFailed);  // the thread that waits cannot be unwound
  });
}

Watchdog::Wait wait_for_disk(Transport& transport, const std::string& file) {
  return {transport.watchdog(), [file] { return "for the disk, at " + file; }};
}

}  // namespace isotrain
