#include "ir/primitives/map_program.h"

#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "base/text.h"

namespace isotrain {

std::string MapStep::describe() const {
  const std::string constants = a == 0 && b == 0 ? "" : fmt::format(" {} {}", a, b);
  switch (kind) {
    case Kind::Constant:
      return fmt::format("constant {}", a);
    case Kind::Iota:
      return "iota";
    case Kind::Round:
      return "to_" + to_string(static_cast<DType>(function));
    case Kind::Unary:
      return kUnaryOps.at(function).name + constants;
    case Kind::Gradient:
      return fmt::format("{}_grad{}", kUnaryOps.at(function).name, constants);
    case Kind::Binary:
      return kBinaryNames.at(function);
    default:
      return "where";
  }
}

int MapProgram::add(const MapStep& step) {
  steps.push_back(step);
  return inputs + count_of(steps) - 1;
}

std::vector<int> MapProgram::call(const MapProgram& other, std::vector<int> arguments) {
  for (MapStep step : other.steps) {
    for (int i = 0; i < step.arity(); ++i) step.operands.at(i) = arguments[step.operands.at(i)];
    arguments.push_back(add(step));
  }
  std::vector<int> given = other.results;
  for (int& result : given) result = arguments[result];
  return given;
}

std::optional<int> MapProgram::add_gradient(int step, int operand, int dy, int y) {
  const MapStep of = steps[step - inputs];
  const int own = of.operands.at(operand);
  const auto binary = [&](BinaryOp op, int left, int right) {
    return add(MapStep::binary(op, left, right));
  };
  const auto times = [&](float factor, int x) {
    return add(MapStep::unary({UnaryOp::Affine, factor}, x));
  };
  const auto zero = [&] { return add(MapStep::constant(0)); };

  if (of.kind == MapStep::Kind::Unary) {
    const Unary f{static_cast<UnaryOp>(of.function), of.a, of.b};
    if (f.op == UnaryOp::Affine) return times(f.a, dy);
    if (f.op == UnaryOp::Detach || f.op == UnaryOp::Floor) return zero();
    return add(MapStep::gradient(f, dy, has_gradient_by_result(f.op) ? y : own));
  }
  if (of.kind == MapStep::Kind::Where) {
    if (operand == 0) return std::nullopt;
    const int nothing = zero();
    return add(
        MapStep::where(of.operands[0], operand == 1 ? dy : nothing, operand == 1 ? nothing : dy));
  }
  const int other = of.operands.at(1 - operand);
  switch (const auto op = static_cast<BinaryOp>(of.function)) {
    case BinaryOp::Add:
      return dy;
    case BinaryOp::Subtract:
      return operand == 0 ? dy : times(-1, dy);
    case BinaryOp::Multiply:
      return binary(BinaryOp::Multiply, dy, other);
    case BinaryOp::Divide: {
      const int scaled = binary(BinaryOp::Divide, dy, of.operands[1]);
      if (operand == 0) return scaled;
      return times(-1, binary(BinaryOp::Multiply, scaled, binary(BinaryOp::Divide, other, own)));
    }
    case BinaryOp::Maximum:
    case BinaryOp::Minimum: {  // as in PyTorch, equal operands get a half each
      const int wins = op == BinaryOp::Maximum ? binary(BinaryOp::Greater, own, other)
                                               : binary(BinaryOp::Greater, other, own);
      const int share =
          binary(BinaryOp::Add, wins, times(0.5F, binary(BinaryOp::Equal, own, other)));
      return binary(BinaryOp::Multiply, dy, share);
    }
    default:
      return std::nullopt;
  }
}

std::vector<int> MapProgram::prune() {
  std::vector<bool> is_needed(inputs + steps.size());
  for (const int result : results) is_needed[result] = true;
  for (int i = count_of(steps) - 1; i >= 0; --i) {
    for (int k = 0; is_needed[inputs + i] && k < steps[i].arity(); ++k)
      is_needed[steps[i].operands.at(k)] = true;
  }
  std::vector<int> kept;
  std::vector<int> numbers(is_needed.size());
  for (int i = 0; i < inputs; ++i) {
    numbers[i] = count_of(kept);
    if (is_needed[i]) kept.push_back(i);
  }
  MapProgram pruned{count_of(kept)};
  for (int i = 0; i < count_of(steps); ++i) {
    if (!is_needed[inputs + i]) continue;
    MapStep step = steps[i];
    for (int k = 0; k < step.arity(); ++k) step.operands.at(k) = numbers[step.operands.at(k)];
    numbers[inputs + i] = pruned.add(step);
  }
  for (const int result : results) pruned.results.push_back(numbers[result]);
  *this = std::move(pruned);
  return kept;
}

std::vector<int> MapProgram::registers() const {
  std::vector<int> last_read(inputs + steps.size(), -1);
  for (int i = 0; i < count_of(steps); ++i) {
    for (int k = 0; k < steps[i].arity(); ++k) last_read[steps[i].operands.at(k)] = i;
  }
  for (const int result : results) last_read[result] = count_of(steps);

  std::vector<int> assigned(inputs);
  std::iota(assigned.begin(), assigned.end(), 0);
  std::vector<int> holders = assigned;
  for (int i = 0; i < count_of(steps); ++i) {
    const auto free =
        std::ranges::find_if(holders, [&](int value) { return last_read[value] <= i; }) -
        holders.begin();
    if (free == std::ssize(holders)) holders.emplace_back();
    holders[free] = inputs + i;
    assigned.push_back(static_cast<int>(free));
  }
  return assigned;
}

bool MapProgram::fits_a_kernel() const {
  return inputs <= kMostMapInputs && count_of(results) <= kMostMapOutputs &&
         count_of(steps) <= kMostMapSteps && std::ranges::max(registers()) < kMostMapRegisters;
}

std::string MapProgram::describe() const {
  if (steps.empty() && results.size() == 1) return "copy";
  std::vector<std::string> parts;
  for (const MapStep& step : steps) {
    const std::vector<int> operands(step.operands.begin(), step.operands.begin() + step.arity());
    const bool takes_the_inputs = step.arity() == inputs && std::ranges::is_sorted(operands);
    if (steps.size() == 1 && takes_the_inputs && results == std::vector{inputs})
      return step.describe();
    parts.push_back(fmt::format("{}[{}]", step.describe(), join_numbers(operands, ",")));
  }
  return fmt::format("map {} gives {}", join(parts, " "), join_numbers(results, ","));
}

}  // namespace isotrain
