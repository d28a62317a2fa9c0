#include "tools/report/chart.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

namespace isotrain {
namespace {

constexpr double kWidth = 540;
constexpr double kHeight = 250;
constexpr double kLeft = 58;
constexpr double kRight = kWidth - 18;
constexpr double kTop = 10;
constexpr double kBottom = kHeight - 38;

constexpr size_t kMostPoints = 240;
constexpr size_t kMostDots = 60;
constexpr size_t kMostReadings = 60;
constexpr size_t kDashLength = 12;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Maps values to positions between two edges.
class Scale {
 public:
  Scale(const ChartAxis& axis, double from, double to) : axis_(axis), from_(from), to_(to) {}

  bool shows(double value) const {
    return std::abs(value) < 1e150 && (!axis_.logarithmic || value > 1e-150);
  }
  bool empty() const { return low_ > high_; }

  void include(double value) {
    if (!shows(value)) return;
    low_ = std::min(low_, straighten(value));
    high_ = std::max(high_, straighten(value));
  }

  void add_margin(double share) {
    const bool flat = high_ - low_ <= 1e-9 * std::abs(high_);
    const bool in_units = axis_.logarithmic || axis_.whole_numbers || high_ == 0;
    const double around_flat = in_units ? 1 : std::abs(high_) / 10;
    const double margin = flat ? around_flat : share * (high_ - low_);
    const bool signless = !axis_.logarithmic && low_ >= 0;
    low_ -= margin;
    high_ += margin;
    if (signless && low_ < 0) low_ = 0;
  }

  double operator()(double value) const {
    return from_ + (straighten(value) - low_) / (high_ - low_) * (to_ - from_);
  }

  std::vector<double> ticks() const {
    if (!axis_.logarithmic) return round_values(low_, high_, 5, axis_.whole_numbers ? 1 : 0);
    if (high_ - low_ < 1) return round_values(std::pow(10, low_), std::pow(10, high_), 4);
    std::vector<double> values;
    for (const double power : round_values(std::floor(low_), high_, 5, 1)) {
      for (const double digit : {1, 2, 5}) {
        const double at = power + std::log10(digit);
        if (at >= low_ && at <= high_ && (digit == 1 || high_ - low_ < 2.5))
          values.push_back(digit * std::pow(10, power));
      }
    }
    return values;
  }

 private:
  double straighten(double value) const { return axis_.logarithmic ? std::log10(value) : value; }

  const ChartAxis& axis_;
  double from_, to_;
  double low_ = kInfinity;
  double high_ = -kInfinity;
};

/// Neighbouring points as one.
struct Stretch {
  double first = 0, last = 0;
  double mean = 0, low = kInfinity, high = -kInfinity;

  double x() const { return (first + last) / 2; }
  bool is_gap() const { return low > high; }
};

std::vector<Stretch> condense(std::span<const Point> points, size_t most, const Scale& y) {
  std::vector<Stretch> stretches;
  const size_t length = (points.size() + most - 1) / most;
  for (size_t begin = 0; begin < points.size(); begin += length) {
    const auto part = points.subspan(begin, std::min(length, points.size() - begin));
    Stretch& stretch = stretches.emplace_back(Stretch{part.front().x, part.back().x});
    double count = 0;
    for (const Point& point : part) {
      if (!y.shows(point.y)) continue;
      stretch.mean += (point.y - stretch.mean) / ++count;
      stretch.low = std::min(stretch.low, point.y);
      stretch.high = std::max(stretch.high, point.y);
    }
  }
  return stretches;
}

class Figure {
 public:
  Figure(const std::vector<Series>& series, const ChartAxis& x_axis, const ChartAxis& y_axis)
      : series_(series),
        x_axis_(x_axis),
        y_axis_(y_axis),
        x_(x_axis, kLeft, kRight),
        y_(y_axis, kBottom, kTop) {
    bool has_lines = false;
    for (const Series& each : series) {
      has_lines |= !each.line.empty();
      for (const std::vector<Point>* points : {&each.line, &each.dots}) {
        for (const Point& point : *points) {
          x_.include(point.x);
          y_.include(point.y);
        }
      }
    }
    if (empty()) return;
    x_.add_margin(has_lines ? 0 : 0.05);
    y_.add_margin(0.05);
  }

  bool empty() const { return x_.empty() || y_.empty(); }

  Html axes() const {
    Html drawn;
    for (const double value : y_.ticks()) {
      drawn += markup(R"(<path class="grid" d="M{0} {1:.1f}H{2}"/>)"
                      R"(<text class="end" x="{3}" y="{1:.1f}" dy="4">{4}</text>)",
                      kLeft, y_(value), kRight, kLeft - 8, y_axis_.format(value));
    }
    for (const double value : x_.ticks()) {
      drawn += markup(R"(<path class="axis" d="M{0:.1f} {1}v4"/>)"
                      R"(<text class="middle" x="{0:.1f}" y="{2}">{3}</text>)",
                      x_(value), kBottom, kBottom + 17, x_axis_.format(value));
    }
    drawn += markup(R"(<path class="axis" d="M{0} {1}H{2}"/>)"
                    R"(<text class="middle" x="{3}" y="{4}">{5}</text>)",
                    kLeft, kBottom, kRight, (kLeft + kRight) / 2, kHeight - 4, x_axis_.title);
    return drawn;
  }

  Html lines() const {
    std::vector<std::string> paths;
    Html drawn;
    for (const Series& each : series_) {
      const std::vector<Stretch> stretches = condense(each.line, kMostPoints, y_);
      const std::string path = path_of(stretches);
      if (each.line.size() > kMostPoints && std::ranges::count(paths, path) == 0)
        drawn += ranges_of(stretches, each.colour);
      paths.push_back(path);
    }
    for (auto path = paths.begin(); path != paths.end(); ++path) {
      if (path->empty()) continue;
      const size_t equal = std::ranges::count(paths, *path);
      const size_t turn = std::count(paths.begin(), path, *path);
      const Html dashes =
          turn == 0 ? Html()
                    : markup(R"( stroke-dasharray="{} {}" stroke-dashoffset="{}")", kDashLength,
                             (equal - 1) * kDashLength, (equal - turn) * kDashLength);
      drawn += markup("<path class=\"line {}\"{} d=\"{}\"/>\n",
                      series_[path - paths.begin()].colour, dashes, Html::trusted(*path));
    }
    return drawn;
  }

  Html dots() const {
    Html drawn;
    for (const Series& each : series_) {
      const bool named = !each.dot_names.empty();
      const bool shared = std::ranges::count(series_, each.dots, &Series::dots) > 1;
      const std::string name = shared ? "equal runs" : each.name;
      const std::vector<Stretch> dots =
          condense(each.dots, named ? each.dots.size() : kMostDots, y_);
      for (size_t i = 0; i < dots.size(); ++i) {
        if (dots[i].is_gap() || !x_.shows(dots[i].x())) continue;
        drawn += markup(
            "<circle class=\"dot {}\" cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"4\"><title>{}: {}, {} "
            "{}</title></circle>\n",
            shared ? "shared" : each.colour, x_(dots[i].x()), y_(dots[i].mean),
            named ? each.dot_names[i] : name, y_axis_.format(dots[i].mean), x_axis_.title,
            place_of(dots[i]));
      }
    }
    return drawn;
  }

  /// Strips that show the lines' values under the pointer.
  Html readings() const {
    const Series& longest =
        *std::ranges::max_element(series_, {}, [](const Series& each) { return each.line.size(); });
    const std::vector<Stretch> strips = condense(longest.line, kMostReadings, y_);
    Html drawn;
    for (const Stretch& strip : strips) {
      Html text = x_axis_.title + ' ' + place_of(strip);
      for (const Series& each : series_) {
        const std::span part(std::ranges::lower_bound(each.line, strip.first, {}, &Point::x),
                             std::ranges::upper_bound(each.line, strip.last, {}, &Point::x));
        for (const Stretch& value : condense(part, 1, y_)) {
          if (!value.is_gap()) text += markup("\n{}  {}", y_axis_.format(value.mean), each.name);
        }
      }
      const double width = (kRight - kLeft) / static_cast<double>(strips.size());
      drawn += markup(
          R"(<rect class="reading" x="{:.1f}" y="{}" width="{:.1f}" height="{}"><title>{}</title></rect>)",
          std::clamp(x_(strip.x()) - width / 2, kLeft, kRight - width), kTop, width, kBottom - kTop,
          text);
    }
    return drawn;
  }

 private:
  std::string place_of(const Stretch& stretch) const {
    const std::string first = x_axis_.format(stretch.first);
    return stretch.first == stretch.last ? first : first + " to " + x_axis_.format(stretch.last);
  }

  std::string path_of(const std::vector<Stretch>& stretches) const {
    std::string path;
    bool joined = false;
    for (const Stretch& stretch : stretches) {
      // The tiny stroke keeps a point between two gaps visible.
      if (!stretch.is_gap()) {
        path += fmt::format("{}{:.1f} {:.1f}{}", joined ? "L" : "M", x_(stretch.x()),
                            y_(stretch.mean), joined ? "" : "m-1 0h2");
      }
      joined = !stretch.is_gap();
    }
    return path;
  }

  Html ranges_of(const std::vector<Stretch>& stretches, const std::string& colour) const {
    std::string path;
    for (const Stretch& stretch : stretches) {
      if (stretch.is_gap()) continue;
      path +=
          fmt::format("M{:.1f} {:.1f}V{:.1f}", x_(stretch.x()), y_(stretch.low), y_(stretch.high));
    }
    return markup("<path class=\"range {}\" stroke-width=\"{:.2f}\" d=\"{}\"/>\n", colour,
                  (x_(stretches.back().last) - x_(stretches[0].first)) /
                      static_cast<double>(stretches.size()),
                  Html::trusted(path));
  }

  const std::vector<Series>& series_;
  const ChartAxis& x_axis_;
  const ChartAxis& y_axis_;
  Scale x_, y_;
};

}  // namespace

std::vector<double> round_values(double low, double high, int count, double least_step) {
  const double rough = (high - low) / count;
  if (!std::isnormal(rough) || rough < 0) return {};
  const double power = std::pow(10, std::floor(std::log10(rough)));
  double step = power;
  for (const auto [above, digit] : {Point{1.5, 2}, Point{3.2, 5}, Point{7.1, 10}}) {
    if (rough > above * power) step = digit * power;
  }
  step = std::max(step, least_step);
  std::vector<double> values;
  for (int i = 0; i <= 2 * count; ++i) {
    const double value = (std::ceil(low / step) + i) * step;
    if (value <= high) values.push_back(value);
  }
  return values;
}

Html chart(const char* title, const std::vector<Series>& series, const ChartAxis& x,
           const ChartAxis& y) {
  const Figure figure(series, x, y);
  if (figure.empty()) return {};
  return markup(
      "<figure><figcaption>{0} <small>{1}</small></figcaption>"
      "<svg viewBox=\"0 0 {2} {3}\" role=\"img\" "
      "aria-label=\"{0}\">\n{4}\n{5}{6}\n{7}</svg></figure>\n",
      title, y.title, kWidth, kHeight, figure.axes(), figure.lines(), figure.readings(),
      figure.dots());
}

}  // namespace isotrain
