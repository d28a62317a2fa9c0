#pragma once

#include <functional>
#include <string>
#include <vector>

namespace isotrain {

/// A positive constant, which starts as a guess.
struct Unknown {
  std::string name;
  double* value;
  double most = 1e9;
};

/// Sets the unknowns so that the mean relative error of `count` rows is about least, and prints
/// them unless `quiet`. `ratio` gives a row's prediction over its measurement. A step that
/// lowers the error by less than the share `least_gain` is the last.
void fit(const std::vector<Unknown>& unknowns, int count, const std::function<double(int)>& ratio,
         bool quiet = false, double least_gain = 0);

}  // namespace isotrain
