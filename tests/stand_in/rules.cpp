#include "tests/stand_in/rules.h"

#include <cstdlib>

#include "base/text.h"

namespace isotrain::stand_in {

namespace {

void print_counts() {
  const Counts& all = counts();
  fmt::print(stderr,
             "stand-in: {} kernel launches, {} graph launches with {} kernels, {} timed events, {} "
             "copies, {} messages, {} synchronizations, {} kernels in a row, {} bytes\n",
             all.kernel_launches, all.graph_launches, all.kernels_in_graphs, all.timed_events,
             all.copies, all.messages, all.synchronizations, all.longest_chain, all.bytes);
}

}  // namespace

void broken(std::string_view rule) {
  fmt::print(stderr, "stand-in: a rule is broken: {}\n", rule);
  std::abort();
}

std::optional<int> injected_fault(std::string_view call) {
  const char* fault = std::getenv("STAND_IN_FAULT");
  if (fault == nullptr) return std::nullopt;
  const std::vector<std::string> parts = split(fault, ':');
  require(parts.size() == 2 || parts.size() == 3, "STAND_IN_FAULT is CALL:STATUS[:CALLS_BEFORE]");
  static int calls = 0;
  if (parts[0] != call || (parts.size() == 3 && calls++ < std::stoi(parts[2]))) return std::nullopt;
  return std::stoi(parts[1]);
}

int setting(const char* variable, int otherwise) {
  const char* value = std::getenv(variable);
  return value == nullptr ? otherwise : std::stoi(value);
}

Counts& counts() {
  static Counts all = [] {
    if (setting("STAND_IN_COUNTS", 0) != 0) std::atexit(print_counts);
    return Counts{};
  }();
  return all;
}

}  // namespace isotrain::stand_in
