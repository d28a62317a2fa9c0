#pragma once

#include <chrono>
#include <stop_token>

namespace isotrain {

/// While it lives, the long loops of this thread heed a token.
class StopScope {
 public:
  explicit StopScope(std::stop_token token);
  StopScope(const StopScope&) = delete;
  StopScope& operator=(const StopScope&) = delete;
  ~StopScope();

  static const std::stop_token& token();

 private:
  std::stop_token outer_;
};

/// Throws a `Stopped` if this thread's token asks for that.
void stop_if_asked();

/// Returns whether it has slept for all of the time.
bool sleep_unless(const std::stop_token& stop, std::chrono::milliseconds time);

}  // namespace isotrain
