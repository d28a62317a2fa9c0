#include "ir/op.h"

#include "base/errors.h"
#include "base/text.h"

namespace isotrain {
namespace {

std::string list(const std::vector<Shape>& shapes) {
  std::vector<std::string> pieces;
  pieces.reserve(shapes.size());
  for (const Shape& shape : shapes) pieces.push_back(to_string(shape));
  return join(pieces, " ");
}

}  // namespace

int64_t Signature::bytes() const {
  int64_t total = 0;
  for (const Shape& shape : inputs) total += shape.bytes();
  for (const Shape& shape : outputs) total += shape.bytes();
  return total;
}

void Op::differentiate(Backward& /*backward*/) const { fail("{} has no gradient", describe()); }

std::string Kernel::describe() const {
  return fmt::format("{}({}) -> {}", op->describe(), list(tiles.inputs), list(tiles.outputs));
}

bool Kernel::needs_copy(const Shape& operand, bool is_input) const {
  if (is_16_bit(operand.type)) return !op->converts();
  return is_input && operand.type == DType::F32 && op->multiplies_in_tf32();
}

bool Kernel::divides() const {
  return op->divides() &&
         workspace_bytes(DeviceKind::Cpu) == op->workspace_bytes(tiles, DeviceKind::Cpu);
}

int64_t Kernel::workspace_bytes(DeviceKind device) const {
  int64_t bytes = op->workspace_bytes(tiles, device);
  if (device != DeviceKind::Cpu) return bytes;
  for (const auto* operands : {&tiles.inputs, &tiles.outputs}) {
    for (const Shape& operand : *operands) {
      if (!needs_copy(operand, operands == &tiles.inputs)) continue;
      bytes = round_up(bytes, 256) + flat(operand.elements()).bytes();
    }
  }
  return bytes;
}

}  // namespace isotrain
