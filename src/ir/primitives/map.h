#pragma once

#include "ir/operand_bytes.h"
#include "ir/ops/rearrange.h"
#include "ir/primitives/map_program.h"
#include "ir/primitives/symbol.h"

namespace isotrain {

/// inputs... -> outputs..., element by element. The outputs have one shape, to which the inputs are
/// broadcast. Operands may have any type; it computes in fp32.
struct Map final : ScratchlessOp {
  explicit Map(MapProgram formula, const char* known_as = nullptr)
      : program(std::move(formula)), label(known_as) {}

  bool divides() const override { return true; }
  std::string describe() const override;
  int64_t touched_bytes(const Signature& tiles) const override {
    return tiles.bytes() - unread_bytes(tiles);
  }
  GpuPasses gpu_passes(const OperandBytes& on) const override;
  bool converts() const override { return true; }
  const MapProgram* as_map(int /*inputs*/) const override { return &program; }
  /// It needs a program with one function, as each has before maps are fused.
  void differentiate(Backward& backward) const override;

  /// What its views leave out.
  int64_t unread_bytes(const Signature& tiles) const;

  MapProgram program;
  const char* label;
  /// Through which it reads its inputs. A view has an element for each of an output's.
  std::vector<std::optional<StridedView>> views;
};

/// Where a `Map` finds the elements of an input.
struct Broadcast {
  Broadcast() = default;
  Broadcast(const Map& map, int number, const Shape& input, const Shape& output);

  bool is_dense = true;  ///< it has the output's shape
  int sample_stride = 0;
  StridedView view;  ///< of one sample
};

/// An operand of a function of elements.
struct SymbolOrNumber {
  SymbolOrNumber(Symbol value) : symbol(value) {}
  SymbolOrNumber(double value) : number(static_cast<float>(value)) {}

  std::optional<Symbol> symbol = {};
  float number = 0;
};

/// Applies one step, with NumPy's broadcasting. The result is in fp32 if an operand is, where only
/// those count that depend on the samples, if any does.
Symbol elementwise(const MapStep& step, const std::vector<SymbolOrNumber>& operands);

/// Refuses constants that the function cannot have.
Symbol unary(const Unary& function, Symbol x);
inline Symbol binary(BinaryOp op, const SymbolOrNumber& x, const SymbolOrNumber& y) {
  return elementwise(MapStep::binary(op), {x, y});
}
inline Symbol where(Symbol condition, const SymbolOrNumber& then, const SymbolOrNumber& otherwise) {
  return elementwise(MapStep::where(), {condition, then, otherwise});
}

inline Symbol operator+(Symbol x, Symbol y) { return binary(BinaryOp::Add, x, y); }
inline Symbol operator-(Symbol x, Symbol y) { return binary(BinaryOp::Subtract, x, y); }
inline Symbol operator*(Symbol x, Symbol y) { return binary(BinaryOp::Multiply, x, y); }
inline Symbol operator/(Symbol x, Symbol y) { return binary(BinaryOp::Divide, x, y); }
inline Symbol operator+(Symbol x, double y) { return binary(BinaryOp::Add, x, y); }
inline Symbol operator*(Symbol x, double y) { return binary(BinaryOp::Multiply, x, y); }
inline Symbol operator/(Symbol x, double y) { return binary(BinaryOp::Divide, x, y); }

/// `x` itself if it has that type.
Symbol cast(Symbol x, DType type);
/// Casts to the type of the job's activations.
inline Symbol narrowed(Symbol x) { return cast(x, x.builder().options().type); }

// These are in fp32, and the same for all samples.
Symbol full(Builder& b, const Dims& dims, float value);
/// 0, 1, 2 and so on along one axis.
Symbol iota(Builder& b, int64_t length, int axis = -1);

inline ValueId relu(Builder& b, ValueId x) { return unary({UnaryOp::Relu}, {b, x}); }
bool is_relu(const Node& node);

/// LayerScale. Creates "NAME.gamma".
ValueId layer_scale(Builder& b, const std::string& name, ValueId x, double start);

}  // namespace isotrain
