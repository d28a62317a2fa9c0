#include "comm/watchdog.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>

namespace isotrain {
namespace {

constexpr double kLongestTickSeconds = 1;
constexpr double kFewestTicks = 10;

}  // namespace

struct Watchdog::State {
  const Account* replace(const Account* account) {
    const std::scoped_lock lock(mutex);
    ++changes;
    return std::exchange(current, account);
  }

  /// It counts ticks and reads no clock, so a suspension of any length is one tick.
  void watch(const std::stop_token& stop, double seconds, const Alarm& alarm) {
    const std::chrono::duration<double> tick(std::min(seconds / kFewestTicks, kLongestTickSeconds));
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    for (double waited = 0; waited < seconds;) {
      const std::uint64_t before = changes;
      if (stopped.wait_for(lock, stop, tick, [&] { return stop.stop_requested(); })) return;
      waited = current != nullptr && changes == before ? waited + tick.count() : 0;
    }
    alarm((*current)());
  }

  std::mutex mutex;
  const Account* current = nullptr;
  std::uint64_t changes = 0;
  std::jthread thread;  ///< last, so that it is joined first
};

Watchdog::Watchdog() : state_(std::make_unique<State>()) {}
Watchdog::~Watchdog() = default;

void Watchdog::arm(double seconds, Alarm alarm) {
  state_->thread =
      std::jthread([state = state_.get(), seconds, alarm = std::move(alarm)](
                       const std::stop_token& stop) { state->watch(stop, seconds, alarm); });
}

Watchdog::Wait::Wait(Watchdog& watchdog, Account account)
    : watchdog_(watchdog),
      account_(std::move(account)),
      outer_(watchdog.state_->replace(&account_)) {}

Watchdog::Wait::~Wait() { watchdog_.state_->replace(outer_); }

}  // namespace isotrain
