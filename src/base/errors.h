#pragma once

#include <fmt/format.h>

#include <exception>
#include <string>
#include <utility>

#include "isotrain/error.h"

namespace isotrain {

inline constexpr int kExitDifferent = 1;
inline constexpr int kExitBadInput = 2;
inline constexpr int kExitFailed = 3;
inline constexpr int kExitStopped = 75;  ///< by a signal, with a checkpoint saved

/// Rejects what the user gave.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

/// Ends a run for a reason that is not in its input.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw RunError(fmt::format(format, std::forward<Args>(args)...));
}

/// What the system says of the call that has just failed.
std::string system_reason();

/// An exception as the user sees it.
struct Failure {
  int exit_status = 0;
  std::string message;
};

Failure to_failure(const std::exception& error);
/// Throws the public exception that matches the failure's exit status.
[[noreturn]] void throw_failure(const Failure& failure);

/// Prints "PROGRAM: error: MESSAGE" to standard error and returns the exit status.
int report(const char* program, const Failure& failure);

/// The body of a `main`: runs `body` and turns what it throws into a message and a status.
int guarded_main(const char* program, int (*body)(int, char**), int argc, char** argv) noexcept;

}  // namespace isotrain
