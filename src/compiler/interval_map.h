#pragma once

#include <map>
#include <vector>

#include "base/integers.h"

namespace isotrain {

/// A value for every address from 0 up, stored as runs.
template <class T>
class IntervalMap {
 public:
  /// Calls `visit(value)` for each run in [begin, end); it may change the value.
  template <class Visit>
  void for_each(int64_t begin, int64_t end, Visit visit) {
    const auto last = split(end);
    for (auto run = split(begin); run != last; ++run) visit(run->second);
  }

  struct Run {
    int64_t begin, end;
    T value;
  };

  /// Copies of the runs in [begin, end).
  std::vector<Run> runs(int64_t begin, int64_t end) {
    std::vector<Run> found;
    const auto last = split(end);
    for (auto run = split(begin); run != last; ++run)
      found.push_back({run->first, std::next(run)->first, run->second});
    return found;
  }

  void assign(int64_t begin, int64_t end, const T& value) {
    if (begin == end) return;
    const auto last = split(end);
    const auto first = split(begin);
    runs_.erase(std::next(first), last);
    first->second = value;
  }

 private:
  auto split(int64_t at) {
    const auto run = std::prev(runs_.upper_bound(at));
    return run->first == at ? run : runs_.emplace_hint(std::next(run), at, run->second);
  }

  std::map<int64_t, T> runs_{{0, T{}}};
};

/// Keeps several address spaces apart in one IntervalMap.
constexpr int64_t in_space(int space, int64_t address) { return (int64_t{space} << 56U) + address; }

}  // namespace isotrain
