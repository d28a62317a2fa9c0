#pragma once

#include <cmath>
#include <span>
#include <string>
#include <vector>

#include "ir/shape.h"

namespace isotrain {

/// PyTorch's default.
inline constexpr double kBatchNormMomentum = 0.1;

/// The axis along which a parameter is cut into slices: `Shape::n` or `Shape::c`.
enum class CutAxis : uint8_t { None, Rows, Columns };

struct Cut {
  CutAxis axis = CutAxis::None;
  std::vector<int64_t> widths = {};  ///< of each slice, within one group
  /// The axis is this many equal runs, each cut alike: 3 for packed queries, keys and values.
  int groups = 1;

  bool operator==(const Cut&) const = default;
};

struct Initializer {
  enum class Kind : uint8_t {
    Constant,
    Uniform,
    Normal,
    None,  ///< it must be loaded
  };
  Kind kind = Kind::Constant;
  double scale = 0;  ///< the constant, the bound or the standard deviation

  static Initializer constant(double value) { return {Kind::Constant, value}; }
  static Initializer uniform(double bound) { return {Kind::Uniform, bound}; }
  /// PyTorch's default for a layer with so many inputs.
  static Initializer by_fan_in(int64_t inputs) {
    return uniform(1 / std::sqrt(static_cast<double>(inputs)));
  }
  static Initializer normal(double deviation) { return {Kind::Normal, deviation}; }
};

/// How the optimizer treats a parameter.
struct ParameterGroup {
  bool decays = true;
  double rate_factor = 1;  ///< on the learning rate
  /// It has no gradient, sums or optimizer state. A frozen running statistic does not move.
  bool frozen = false;
};

/// A weight, or a running statistic. Its logical form is PyTorch's, with the axes `dims`. It is
/// stored as slices, channels last.
struct Parameter {
  std::string name;
  std::vector<int64_t> dims;
  Shape shape;
  Cut cut;
  Initializer initializer;
  bool statistic = false;
  int uses = 1;           ///< above 1 for a shared weight
  int64_t positions = 0;  ///< of a matrix: the pixels or tokens of a sample at which it is applied

  ParameterGroup group = {};
  bool transposed = false;               ///< a matrix whose logical form is inputs x outputs
  double momentum = kBatchNormMomentum;  ///< of a running statistic

  /// Whether its stored order is another than its logical one.
  bool is_reordered() const { return transposed || (shape.h * shape.w > 1 && shape.c > 1); }
  bool trains() const { return !statistic && !group.frozen; }
  int slices() const { return cut.axis == CutAxis::None ? 1 : count_of(cut.widths); }
  Shape tile(int slice) const;

  void extract(int slice, std::span<const float> logical, std::span<float> stored) const;
  void insert(int slice, std::span<const float> stored, std::span<float> logical) const;
};

/// The logical starting value of the model's parameter number `index`.
std::vector<float> initial_value(const Parameter& parameter, int index, int64_t seed);

}  // namespace isotrain
