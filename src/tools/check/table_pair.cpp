#include "tools/check/table_pair.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "base/text_file.h"

namespace isotrain {

namespace {

using Sketch = std::array<double, kSketchSize>;

/// a - factor * b
Sketch minus(Sketch a, const Sketch& b, double factor = 1) {
  for (size_t i = 0; i < a.size(); ++i) a.at(i) -= factor * b.at(i);
  return a;
}

double length(const Sketch& sketch) {
  return std::sqrt(std::inner_product(sketch.begin(), sketch.end(), sketch.begin(), 0.0));
}

double share_of(double part, double whole) {
  if (!std::isfinite(part)) return HUGE_VAL;
  return part == 0 ? 0 : part / whole;
}

/// The norm of a vector of which only the parts' norms are known.
class JointNorm {
 public:
  void add(double norm) { squares_ += std::isfinite(norm) ? norm * norm : 0; }
  double value() const { return std::sqrt(squares_); }

 private:
  double squares_ = 0;
};

}  // namespace

struct TablePair::Entry {
  Entry(const TensorTable& table, size_t at)
      : digest(table.digest[at]), norm(table.norm[at]), spread(table.spread[at]) {
    std::copy_n(&table.sketch[at * kSketchSize], kSketchSize, sketch.begin());
  }

  /// The norms bound the sketches' estimate from both sides.
  double distance_to(const Entry& other) const {
    if (digest == other.digest) return 0;
    if (!std::isfinite(norm) || !std::isfinite(other.norm))
      return std::isfinite(norm) == std::isfinite(other.norm) ? 0 : HUGE_VAL;
    if (const auto factor = factor_to(other)) return std::abs(*factor - 1) * norm;
    return std::clamp(length(minus(sketch, other.sketch)), std::abs(norm - other.norm),
                      std::abs(norm + other.norm));
  }

  /// Chance leaves so little of a difference in eight dimensions about once in 10^7 times.
  std::optional<double> factor_to(const Entry& other) const {
    constexpr double kUnexplained = 0.1;
    if (norm == 0 || std::ranges::count(sketch, 0.0) > 0) return std::nullopt;
    const double factor = other.norm / norm;
    const bool explains = length(minus(other.sketch, sketch, factor)) <
                          kUnexplained * length(minus(other.sketch, sketch));
    return explains ? std::optional(factor) : std::nullopt;
  }

  uint64_t digest;
  double norm, spread;
  Sketch sketch{};
};

TablePair::TablePair(const TensorTable& reference, const TensorTable& other, double floor)
    : reference_(reference), other_(other), floor_(floor) {
  std::map<std::string_view, size_t> places;
  for (size_t i = 0; i < other.names.size(); ++i) places.emplace(other.names[i], i);
  const auto note = [&](std::string_view name, const std::string& what) {
    if (mismatch_.empty()) mismatch_ = fmt::format("{} {}", excerpt(name), what);
  };
  for (size_t i = 0; i < reference.names.size(); ++i) {
    const auto place = places.extract(reference.names[i]);
    if (place.empty()) {
      note(reference.names[i], "is only in the reference");
    } else if (reference.elements[i] != other.elements[place.mapped()]) {
      note(reference.names[i], fmt::format("has {} elements against {}",
                                           other.elements[place.mapped()], reference.elements[i]));
    } else {
      pairs_.emplace_back(i, place.mapped());
    }
  }
  if (!places.empty()) note(places.begin()->first, "is not in the reference");
}

std::pair<TablePair::Entry, TablePair::Entry> TablePair::entries(int64_t row, size_t pair) const {
  return {{reference_, row * reference_.names.size() + pairs_[pair].first},
          {other_, row * other_.names.size() + pairs_[pair].second}};
}

std::vector<size_t> TablePair::pairs_among(const TensorTable* among) const {
  const std::vector<std::string>& names = (among != nullptr ? *among : reference_).names;
  const std::set<std::string_view> wanted(names.begin(), names.end());
  std::vector<size_t> all;
  for (size_t pair = 0; pair < pairs_.size(); ++pair) {
    if (wanted.contains(reference_.names[pairs_[pair].first])) all.push_back(pair);
  }
  return all;
}

std::vector<Gap> TablePair::gaps(int64_t row) const {
  const auto elements = [&](size_t pair) {
    return static_cast<double>(reference_.elements[pairs_[pair].first]);
  };
  JointNorm all;
  double count = 0;
  for (size_t pair = 0; pair < pairs_.size(); ++pair) {
    const double norm = entries(row, pair).first.norm;
    all.add(norm);
    count += norm > 0 ? elements(pair) : 0;
  }
  std::vector<Gap> gaps;
  gaps.reserve(pairs_.size());
  for (size_t pair = 0; pair < pairs_.size(); ++pair) {
    const auto [a, b] = entries(row, pair);
    const double least = floor_ * all.value() * std::sqrt(elements(pair) / std::max(count, 1.0));
    const double scale = std::max({least, a.norm, b.norm});
    Gap& gap = gaps.emplace_back(Gap{&reference_.names[pairs_[pair].first], a.digest != b.digest});
    if (gap.differs)
      gap = {gap.name, true, share_of(a.distance_to(b), scale),
             share_of(std::max(a.spread, b.spread), scale), a.factor_to(b)};
  }
  return gaps;
}

double TablePair::distance(int64_t row, const TensorTable* among) const {
  JointNorm apart, first, second;
  for (const size_t pair : pairs_among(among)) {
    const auto [a, b] = entries(row, pair);
    const double distance = a.distance_to(b);
    if (!std::isfinite(distance)) return HUGE_VAL;
    apart.add(distance);
    first.add(a.norm);
    second.add(b.norm);
  }
  return share_of(apart.value(), std::max(first.value(), second.value()));
}

TablePair::Moves TablePair::moves(int64_t row, const TensorTable& among, double least) const {
  Moves found;
  JointNorm apart, first, second;
  double furthest = 0;
  for (const size_t pair : pairs_among(&among)) {
    const auto [a, b] = entries(row, pair);
    const auto [a_before, b_before] = entries(row - 1, pair);
    const Sketch a_move = minus(a.sketch, a_before.sketch);
    const Sketch b_move = minus(b.sketch, b_before.sketch);
    first.add(length(a_move));
    second.add(length(b_move));
    const double distance = length(minus(a_move, b_move));
    if (!(distance > least * a.norm)) continue;
    apart.add(distance);
    const std::string* name = &reference_.names[pairs_[pair].first];
    if (distance > furthest) found.furthest = name;
    furthest = std::max(furthest, distance);
    if (found.stuck == nullptr && a.norm > 0 && a_before.norm > 0 &&
        (a.digest == a_before.digest) != (b.digest == b_before.digest))
      found.stuck = name;
  }
  found.distance = share_of(apart.value(), std::max(first.value(), second.value()));
  return found;
}

}  // namespace isotrain
