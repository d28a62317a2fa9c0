#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

namespace isotrain {

// Of at least one value.

inline double mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace isotrain
