#pragma once

#include <algorithm>
#include <cstdint>

namespace isotrain {

using std::int64_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// The size of a container whose elements are numbered with `int`.
template <class Container>
constexpr int count_of(const Container& container) {
  return static_cast<int>(container.size());
}

/// The integers from `begin` up to, and without, `end`.
struct Range {
  int begin = 0;
  int end = 0;

  constexpr int size() const { return end - begin; }
  constexpr bool contains(int index) const { return begin <= index && index < end; }
  bool operator==(const Range&) const = default;
};

/// Part `index` of `total` items cut into `parts` runs whose sizes differ by at most one,
/// the longer ones first.
constexpr Range even_share(int total, int parts, int index) {
  const auto start = [&](int part) {
    return part * (total / parts) + std::min(part, total % parts);
  };
  return {start(index), start(index + 1)};
}

}  // namespace isotrain
