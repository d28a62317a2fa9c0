#pragma once

#include <stdexcept>

namespace isotrain {

/// A flag, file or layout that cannot be used. The message names the cause and the remedy.
/// The binaries exit with status 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A run that was set up correctly and then failed. The binaries exit with status 3.
class RunError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Work that has ended early because it was asked to. The binaries exit with status 75.
class Stopped : public RunError {
 public:
  using RunError::RunError;
};

}  // namespace isotrain
