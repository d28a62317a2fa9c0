#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/integers.h"
#include "ir/device_kind.h"
#include "ir/shape.h"

namespace isotrain {

class Backward;
class OperandBytes;
struct MapProgram;

/// The shapes of one call's operands.
struct Signature {
  std::vector<Shape> inputs;
  std::vector<Shape> outputs;

  /// What the call reads and writes, if it touches each operand once.
  int64_t bytes() const;
};

/// What the CUDA backend launches for one tile. The bytes are those of docs/simulator.md: each byte
/// of a tensor once for each launch, without what has only an element for each channel, row or
/// page.
struct GpuPasses {
  int64_t launches;
  int64_t bytes;
  int64_t bytes_for_all = 0;  ///< what the tiles of a launch share
};

/// One of several CPU threads that run a kernel together. Each computes other elements of the
/// results, so no bit depends on their number.
struct KernelPart {
  /// Its share of `length` things, which begins at the nearest multiple of `unit`.
  constexpr std::pair<int64_t, int64_t> of(int64_t length, int64_t unit = 1) const {
    const auto start = [&](int part) {
      if (part == count) return length;
      return std::min((length * part / count + unit / 2) / unit * unit, length);
    };
    return {start(number), start(number + 1)};
  }

  /// The kernel's parts in all rounds, and this one's place among them.
  constexpr int calls() const { return count * rounds; }
  constexpr int place() const { return round * count + number; }
  /// Of the kernel's work.
  constexpr double share() const { return 1.0 / calls(); }

  constexpr bool shares_workspace() const { return rounds > 1; }
  /// Of its workspace, if the op needs `bytes`.
  constexpr int64_t workspace_bytes(int64_t bytes) const {
    return shares_workspace() ? count * bytes : bytes;
  }

  int number = 0, count = 1;
  /// Parts that need each other's sums run twice, and all end the first round before any begins
  /// the second. They then share one workspace, which has the op's size for each of them.
  int round = 0, rounds = 1;
};

/// An operation with its attributes, and all that the compiler and the simulator know of it. Each
/// backend maps an Op's type to code.
/// An op overwrites its outputs unless it says that it accumulates.
struct Op {
  virtual ~Op() = default;

  /// The name and every attribute. Ops that describe themselves alike must compute alike.
  virtual std::string describe() const = 0;

  /// The scratch memory that a backend may use. It depends on shapes alone, so that it is the same
  /// in every layout and known to the simulator.
  virtual int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const = 0;

  virtual GpuPasses gpu_passes(const OperandBytes& on) const = 0;

  /// The work of its matrix products. All other work is costed by the bytes that it moves.
  virtual double flops(const Signature& /*tiles*/) const { return 0; }

  /// What a call must read and write, which is less than its operands if it takes a part of one.
  virtual int64_t touched_bytes(const Signature& tiles) const { return tiles.bytes(); }

  /// Whether its CPU kernel heeds a `KernelPart`.
  virtual bool divides() const { return false; }
  /// The `KernelPart::rounds` of so many parts, which are more than one.
  virtual int rounds(const Signature& /*tiles*/, int /*parts*/) const { return 1; }

  /// The CPU computes in fp32, on copies of the operands that it widens or rounds first. These say
  /// that an op takes any float type as it is, and that it multiplies fp32 operands in tf32.
  virtual bool converts() const { return false; }
  virtual bool multiplies_in_tf32() const { return false; }

  /// Whether it normalizes, over rows or over a grain. The first kind is cheap to recompute.
  enum class Norm : uint8_t { None, OfRows, OfGrain };
  virtual Norm norm() const { return Norm::None; }

  /// Its formula, if it treats each element by itself and may be fused with a `Map`.
  virtual const MapProgram* as_map(int /*inputs*/) const { return nullptr; }

  /// Emits the nodes that turn the gradient of output 0 into gradients of the inputs.
  virtual void differentiate(Backward& backward) const;
};

/// An op whose kernels need no workspace.
struct ScratchlessOp : Op {
  int64_t workspace_bytes(const Signature& /*tiles*/, DeviceKind /*device*/) const final {
    return 0;
  }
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

  /// The op's, and after it the fp32 copies of operands that the CPU works on.
  int64_t workspace_bytes(DeviceKind device) const;

  /// Whether several CPU threads can share it.
  bool divides() const;

  /// Whether the CPU works on an fp32 copy of an operand.
  bool needs_copy(const Shape& operand, bool is_input) const;
};

}  // namespace isotrain
