#include "base/stopping.h"

#include <condition_variable>
#include <mutex>
#include <utility>

#include "isotrain/error.h"

namespace isotrain {

namespace {

std::stop_token& current() {
  thread_local std::stop_token token;
  return token;
}

}  // namespace

StopScope::StopScope(std::stop_token token) : outer_(std::exchange(current(), std::move(token))) {}
StopScope::~StopScope() { current() = outer_; }

const std::stop_token& StopScope::token() { return current(); }

void stop_if_asked() {
  if (current().stop_requested()) throw Stopped("stopped, as was asked");
}

bool sleep_unless(const std::stop_token& stop, std::chrono::milliseconds time) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return !std::condition_variable_any().wait_for(lock, stop, time,
                                                 [&] { return stop.stop_requested(); });
}

}  // namespace isotrain
