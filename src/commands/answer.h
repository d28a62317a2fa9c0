#pragma once

#include <fmt/format.h>

#include <functional>
#include <span>
#include <string>

namespace isotrain {

using Arguments = std::span<char* const>;

/// What a command has found, for people and for programs.
struct Answer {
  void print(bool as_json) const { fmt::print("{}", as_json ? json : text); }

  std::string text = {}, json = {};
};

/// Takes what a command remarks on its way.
using Remarks = std::function<void(const std::string&)>;

inline Remarks to_stderr(const char* prefix) {
  return [prefix](const std::string& text) { fmt::print(stderr, "{}: {}\n", prefix, text); };
}

}  // namespace isotrain
