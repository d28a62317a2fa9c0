#pragma once

#include <functional>
#include <span>

#include "comm/transport.h"
#include "config/cli/option.h"
#include "isotrain/session.h"

// What all public calls do with their flags and their failures.

namespace isotrain {

/// A program's flags as a command line.
class Argv {
 public:
  Argv(const char* program, const std::vector<std::string>& flags);
  Argv(const Argv&) = delete;
  Argv& operator=(const Argv&) = delete;

  std::span<char* const> argv() const { return pointers_; }
  /// Refuses a flag that is not among `options`, and lists those.
  void require_among(const Options& options, std::string_view owner) const;

 private:
  std::vector<std::string> words_;
  std::vector<char*> pointers_;
};

struct WorldAccess {
  /// A world within one process has `ranks` of them.
  static std::unique_ptr<Transport> open(const World& world, const std::function<int()>& ranks);
};

/// Turns any failure into one of the public errors.
void translate_errors(const std::function<void()>& work);

/// Collective. A process that made another call would otherwise wait for ever, and one with other
/// arguments would spoil the result of all.
void require_same_call(Transport& transport, const std::string& call,
                       std::initializer_list<std::span<const std::byte>> arguments);

}  // namespace isotrain
