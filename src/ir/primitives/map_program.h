#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/primitives/unary.h"
#include "ir/shape.h"

namespace isotrain {

/// A comparison gives 1 or 0.
enum class BinaryOp : uint8_t { Add, Subtract, Multiply, Divide, Maximum, Minimum, Greater, Equal };
inline constexpr std::array kBinaryNames{"add",     "subtract", "multiply", "divide",
                                         "maximum", "minimum",  "greater",  "equal"};

// What one kernel takes, on any backend.
inline constexpr int kMostMapInputs = 6;
inline constexpr int kMostMapOutputs = 4;
inline constexpr int kMostMapSteps = 24;
inline constexpr int kMostMapRegisters = 10;

/// One operation of a `MapProgram`, on fp32 numbers.
struct MapStep {
  enum class Kind : uint8_t {
    Constant,  ///< a
    Iota,      ///< the element's number within its sample
    Round,     ///< to the DType `function`
    Unary,
    Gradient,  ///< of a unary function: dy, x
    Binary,
    Where,  ///< the second operand where the first is positive, and else the third
  };

  static MapStep constant(float value) { return {Kind::Constant, 0, {}, value}; }
  static MapStep unary(Unary f, int x = 0) {
    return {Kind::Unary, static_cast<uint8_t>(f.op), {x}, f.a, f.b};
  }
  static MapStep gradient(Unary f, int dy = 0, int x = 1) {
    return {Kind::Gradient, static_cast<uint8_t>(f.op), {dy, x}, f.a, f.b};
  }
  static MapStep binary(BinaryOp op, int x = 0, int y = 1) {
    return {Kind::Binary, static_cast<uint8_t>(op), {x, y}};
  }
  static MapStep where(int condition = 0, int then = 1, int otherwise = 2) {
    return {Kind::Where, 0, {condition, then, otherwise}};
  }

  constexpr int arity() const {
    return kind <= Kind::Iota ? 0 : kind <= Kind::Unary ? 1 : kind <= Kind::Binary ? 2 : 3;
  }
  /// The function and its constants, without the operands.
  std::string describe() const;

  Kind kind = Kind::Constant;
  uint8_t function = 0;
  std::array<int, 3> operands = {};
  float a = 0, b = 0;
};

/// What a `Map` does with each element. Its values are numbered: first the inputs, and then the
/// result of each step.
struct MapProgram {
  /// One step, whose operands are the inputs.
  static MapProgram of(const MapStep& step) { return {step.arity(), {step}, {step.arity()}}; }

  /// Returns the number of the step's result.
  int add(const MapStep& step);
  /// Runs another program on these values, and returns its results.
  std::vector<int> call(const MapProgram& other, std::vector<int> arguments);
  /// Adds the steps for the gradient of one operand of the step whose result is the value `step`.
  /// `y` is that result as it was stored.
  std::optional<int> add_gradient(int step, int operand, int dy, int y);
  /// Drops the steps and the inputs that no result needs. Returns which inputs are left.
  std::vector<int> prune();

  /// A register for each value, such that few are needed. The inputs have the first.
  std::vector<int> registers() const;
  bool fits_a_kernel() const;
  std::string describe() const;

  int inputs = 0;
  std::vector<MapStep> steps = {};
  std::vector<int> results = {};
};

/// A step of a function that is known when its loop is compiled.
template <MapStep::Kind kKind, size_t kFunction>
struct MapFormula {
  ISOTRAIN_INLINE float operator()(float x, float y, float z) const {
    using Step = MapStep::Kind;
    const Unary f{static_cast<UnaryOp>(kFunction), a, b};
    if constexpr (kKind == Step::Unary) return value_and_derivative(f, x).value;
    if constexpr (kKind == Step::Gradient) return unary_gradient(f, x, y);
    if constexpr (kKind == Step::Where) return if_above(x, 0, y, z);
    switch (static_cast<BinaryOp>(kFunction)) {
      case BinaryOp::Add:
        return x + y;
      case BinaryOp::Subtract:
        return x - y;
      case BinaryOp::Multiply:
        return x * y;
      case BinaryOp::Divide:
        return x / y;
      // A NaN in either stays one.
      case BinaryOp::Maximum:
        return x > y ? x : x <= y ? y : x + y;
      case BinaryOp::Minimum:
        return x < y ? x : x >= y ? y : x + y;
      case BinaryOp::Greater:
        return x > y ? 1 : 0;
      default:
        return x == y ? 1 : 0;
    }
  }

  float a, b;
};

template <MapStep::Kind kKind, class Visit, size_t... kFunctions>
ISOTRAIN_INLINE void visit_formula(const MapStep& step, const Visit& visit,
                                   std::index_sequence<kFunctions...> /*all*/) {
  (void)((step.function == kFunctions &&
          (visit(MapFormula<kKind, kFunctions>{step.a, step.b}), true)) ||
         ...);
}

/// Calls `visit(MapFormula)`, for a step from `Kind::Unary` on.
template <class Visit>
ISOTRAIN_INLINE void visit_formula(const MapStep& step, const Visit& visit) {
  using Step = MapStep::Kind;
  using UnaryOps = std::make_index_sequence<std::tuple_size_v<decltype(kUnaryOps)>>;
  using BinaryOps = std::make_index_sequence<std::tuple_size_v<decltype(kBinaryNames)>>;
  if (step.kind == Step::Unary) visit_formula<Step::Unary>(step, visit, UnaryOps());
  if (step.kind == Step::Gradient) visit_formula<Step::Gradient>(step, visit, UnaryOps());
  if (step.kind == Step::Binary) visit_formula<Step::Binary>(step, visit, BinaryOps());
  if (step.kind == Step::Where) visit(MapFormula<Step::Where, 0>{});
}

}  // namespace isotrain
