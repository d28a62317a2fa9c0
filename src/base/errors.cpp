#include "base/errors.h"

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <new>
#include <system_error>

namespace isotrain {

std::string system_reason() { return std::generic_category().message(errno); }

Failure to_failure(const std::exception& error) {
  if (dynamic_cast<const InputError*>(&error) != nullptr) return {kExitBadInput, error.what()};
  if (dynamic_cast<const Stopped*>(&error) != nullptr) return {kExitStopped, error.what()};
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return {kExitFailed, "out of memory; use a smaller model, --batch-size or --grain"};
  }
  return {kExitFailed, error.what()};
}

void throw_failure(const Failure& failure) {
  if (failure.exit_status == kExitBadInput) throw InputError(failure.message);
  if (failure.exit_status == kExitStopped) throw Stopped(failure.message);
  throw RunError(failure.message);
}

int report(const char* program, const Failure& failure) {
  std::fflush(stdout);
  std::fprintf(stderr, "%s: %s%s\n", program,
               failure.exit_status == kExitStopped ? "" : "error: ", failure.message.c_str());
  return failure.exit_status;
}

int guarded_main(const char* program, int (*body)(int, char**), int argc, char** argv) noexcept {
  std::signal(SIGXFSZ, SIG_IGN);  // a write past ulimit -f then fails, as on a full disk
  try {
    const int status = body(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      fail("cannot write the output: {}", system_reason());
    return status;
  } catch (const std::exception& error) {
    return report(program, to_failure(error));
  }
}

}  // namespace isotrain
