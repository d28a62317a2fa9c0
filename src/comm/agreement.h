#pragma once

#include <functional>

#include "base/errors.h"
#include "comm/transport.h"

namespace isotrain {

/// A failure that every process knows of, so that one can report it and all can exit in order.
class SharedFailure : public std::runtime_error {
 public:
  explicit SharedFailure(const Failure& failure)
      : std::runtime_error(failure.message), exit_status_(failure.exit_status) {}

  int exit_status() const { return exit_status_; }

 private:
  int exit_status_;
};

/// Runs `work`, which must not communicate, in every process. If it throws in any, all throw a
/// SharedFailure with the lowest rank's message.
void together(Transport& transport, const std::function<void()>& work);

/// Throws a SharedFailure that names the field, unless all processes pass the same JSON object.
void require_same(Transport& transport, std::string_view what, const std::string& json);

/// The same for `Backend::environment`.
void require_same_environment(Transport& transport, const std::string& json);

/// Runs `body` and returns the exit status. A failure is reported once, and leaves no rank waiting.
int run_reporting_once(Transport& transport, const char* program,
                       const std::function<void()>& body);

}  // namespace isotrain
