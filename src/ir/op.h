#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/integers.h"
#include "ir/shape.h"

namespace isotrain {

class Backward;

/// The shapes of one call's operands.
struct Signature {
  std::vector<Shape> inputs;
  std::vector<Shape> outputs;

  /// What the call reads and writes, if it touches each operand once.
  int64_t bytes() const;
};

/// An operation with its attributes. It knows no device: each backend maps an Op's type to code.
/// An op overwrites its outputs unless it says that it accumulates.
struct Op {
  virtual ~Op() = default;

  /// The name and every attribute. Ops that describe themselves alike must compute alike.
  virtual std::string describe() const = 0;

  /// The work of its matrix products. All other work is costed by the bytes that it moves.
  virtual double flops(const Signature& /*tiles*/) const { return 0; }

  /// The CPU computes in fp32, on copies of the operands that it widens or rounds first. These say
  /// that an op takes any float type as it is, and that it multiplies fp32 operands in tf32.
  virtual bool converts() const { return false; }
  virtual bool multiplies_in_tf32() const { return false; }

  /// Emits the nodes that turn the gradient of output 0 into gradients of the inputs.
  virtual void differentiate(Backward& backward) const;
};

using OpPtr = std::shared_ptr<const Op>;

template <class T, class... Args>
OpPtr make_op(Args&&... args) {
  return std::make_shared<const T>(std::forward<Args>(args)...);
}

/// An op at fixed shapes: what a backend compiles and the simulator costs.
struct Kernel {
  OpPtr op;
  Signature tiles;

  std::string describe() const;

  /// Whether the CPU works on an fp32 copy of an operand.
  bool needs_copy(const Shape& operand, bool is_input) const;
};

}  // namespace isotrain
