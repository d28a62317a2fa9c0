#pragma once

#include <fmt/format.h>

#include "commands/commands.h"

namespace isotrain {

/// Prints what a command has to say, or gives it to its guest.
struct Reply {
  void note(const std::string& text) const {
    if (guest == nullptr) fmt::print(stderr, "note: {}\n", text);
  }

  void warn(const std::string& warning) const {
    if (guest == nullptr) return fmt::print(stderr, "warning: {}\n", warning);
    guest->warnings.push_back(warning);
  }

  void answer(const std::string& as_text, const std::string& as_json) const {
    if (guest == nullptr) return fmt::print("{}", json ? as_json : as_text);
    guest->text = as_text;
    guest->json = as_json;
  }

  Guest* guest = nullptr;
  bool json = false;
};

}  // namespace isotrain
