#pragma once

#include <functional>

#include "tools/report/html.h"

namespace isotrain {

struct Point {
  double x = 0;
  double y = 0;

  bool operator==(const Point&) const = default;
};

/// The values of one run, or one kind of dot. Points are in the order of x.
struct Series {
  std::string name;
  std::string colour;
  std::vector<Point> line = {};
  std::vector<Point> dots = {};
  std::vector<std::string> dot_names = {};  ///< one for each, if they have names of their own
};

struct ChartAxis {
  std::string title;
  std::function<std::string(double)> format;
  bool logarithmic = false;
  bool whole_numbers = false;
};

/// Round values from `low` to `high`, about `count` of them.
std::vector<double> round_values(double low, double high, int count, double least_step = 0);

/// An SVG figure whose size does not grow with its lines: a long one is drawn as the mean and the
/// range of each stretch. Equal lines take turns along their one path. What is not finite, or has
/// no logarithm, leaves a gap. Nothing if no value remains.
Html chart(const char* title, const std::vector<Series>& series, const ChartAxis& x,
           const ChartAxis& y);

}  // namespace isotrain
