#include "tests/stand_in/traffic.h"

#include <array>
#include <bit>
#include <unordered_map>

#include "tests/stand_in/rules.h"

namespace isotrain::stand_in {

namespace {

/// For each line of 64 bytes, those that were read and those that were written.
auto& lines() {
  static std::unordered_map<std::uintptr_t, std::array<std::uint64_t, 2>> touched;
  return touched;
}

}  // namespace

const bool counts_traffic = setting("STAND_IN_COUNTS", 0) != 0;

void note_access(const void* memory, std::int64_t bytes, bool writes) {
  if (!counts_traffic) return;
  for (auto at = reinterpret_cast<std::uintptr_t>(memory); bytes > 0;) {
    const std::int64_t length =
        std::min<std::int64_t>(bytes, static_cast<std::int64_t>(64 - at % 64));
    const std::uint64_t bits = ~std::uint64_t{0} >> (64 - length) << (at % 64);
    auto& [read, written] = lines()[at / 64];
    writes ? written |= bits : read |= bits & ~written;
    at += length;
    bytes -= length;
  }
}

void end_launch() {
  if (!counts_traffic) return;
  for (const auto& [line, bits] : lines())
    counts().bytes += std::popcount(bits[0]) + std::popcount(bits[1]);
  lines() = {};
}

}  // namespace isotrain::stand_in
