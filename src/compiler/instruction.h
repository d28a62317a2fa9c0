#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "compiler/route.h"
#include "ir/graph.h"

namespace isotrain {

/// Every tile starts on such a boundary, because libraries choose their code by alignment.
inline constexpr int64_t kTileAlignment = 256;

/// What a buffer's offset is relative to. A call binds each segment to a place in an arena.
enum class Segment : uint8_t {
  State,    ///< lives as long as the run
  Scratch,  ///< lives for one call
  // In each chunk, each microbatch has a frame of each of these, from the first call that uses it
  // to the last.
  Arrival,   ///< the stage's input
  Stash,     ///< what the forward pass keeps for the backward pass
  Deferred,  ///< what the first half of a backward pass keeps for the second
  Departure,
  GradientArrival,
  GradientDeparture,
  // The rest are in the host's arena.
  HostState,
  HostFrame,
};
inline constexpr int kSegments = 10;

constexpr bool on_host(Segment segment) { return segment >= Segment::HostState; }

/// An array with an element for each enumerator.
template <class Enum, int kCount, class T>
struct ArrayOver : std::array<T, kCount> {
  T& operator[](Enum key) { return this->data()[static_cast<size_t>(key)]; }
  const T& operator[](Enum key) const { return this->data()[static_cast<size_t>(key)]; }
};
template <class T>
using BySegment = ArrayOver<Segment, kSegments, T>;
template <class T>
using ByStream = ArrayOver<StreamId, kStreams, T>;

struct Buffer {
  static constexpr int kSeveralThreads = -1;

  std::string name;
  Segment segment = Segment::Scratch;
  int64_t bytes = 0;
  int64_t offset = 0;  ///< within its segment
  bool kept = false;   ///< it has its content before a step begins
  int chunk = 0;       ///< of a frame
  int thread = 0;      ///< that uses it, if it is scratch
};

/// A part of a buffer. It may be longer than the tile in it, up to where the next tile starts.
struct Operand {
  int buffer = -1;
  int64_t offset = 0;
  int64_t bytes = 0;
  int64_t dp_stride = 0;     ///< added once for each ZeRO shard before this replica's
  bool accumulates = false;  ///< an output that is read too
  /// Threads may add to it in any order, and the kernels keep each other out.
  bool commutes = false;

  Operand part(int64_t first_byte, int64_t length) const {
    return {buffer, offset + first_byte, length, dp_stride, accumulates, commutes};
  }
  Operand accumulated(bool in_any_order = false) const {
    return {buffer, offset, bytes, dp_stride, true, in_any_order};
  }
};

/// An operand with the shape under which a kernel sees it.
struct TensorView {
  Operand operand;
  Shape shape;

  TensorView accumulated() const { return {operand.accumulated(), shape}; }
};

/// One tile of the graph: a grain, counted within its microbatch, of a slice of a value.
struct TileId {
  ValueId value = kNoValue;
  int slice = 0;
  int grain = 0;

  auto operator<=>(const TileId&) const = default;
};

struct Instruction {
  Route route;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  int kernel = -1;          ///< in `Plan::kernels`
  DType type = DType::F32;  ///< of the elements that a reduction adds
  std::optional<Operand> workspace = {};
  /// The tiles that it adds to sums, which are its first outputs.
  std::vector<TileId> accumulations = {};
  int accumulated_grains = 1;  ///< each of those stands for so many, from its own on
  /// The bucket whose final sums it takes as its first input, to apply them.
  std::optional<int> applies = {};
  int block = -1;  ///< of the model, if it computes or moves that block's activations

  /// Kernels that follow each other on the compute stream, with no wait between them, may run on
  /// several threads. Each keeps its own order, and also waits for the kernels of this function
  /// that it `follows`.
  int thread = 0;
  std::vector<int> follows = {};
  /// On a GPU, the kernels that only lead to the sums are like such a second thread.
  bool is_aside = false;
  /// The parts of one kernel are consecutive instructions, which need no order among themselves.
  KernelPart part = {};
  /// Instructions of this function, on other streams, that must have finished.
  std::vector<int> waits = {};

  /// The kernels of one sequence keep their order.
  int sequence() const { return is_aside ? 1 : thread; }

  /// Calls `visit(operand, reads, writes)` for each operand, inputs first.
  template <class Visit>
  void for_each_operand(Visit visit) const {
    visit_operands(*this, visit);
  }
  template <class Visit>
  void for_each_operand(Visit visit) {
    visit_operands(*this, visit);
  }

  static void visit_operands(auto& of, auto& visit) {
    for (auto& input : of.inputs) visit(input, true, false);
    for (auto& output : of.outputs) visit(output, output.accumulates, true);
    if (of.workspace) visit(*of.workspace, false, true);
  }
};

/// Host memory that is filled before a step, or read after it, for one grain of a microbatch.
struct Port {
  static constexpr int kLogits = -1;

  int input;  ///< its number among the graph's, or `kLogits`
  int grain;
  Operand operand;
  int64_t sample_bytes;
  bool is_first_use = true;  ///< no earlier chunk has a port for this input
  int slice = 0;             ///< of logits that are split by classes
};

/// A reusable run of instructions, such as one stage's forward pass over one shape of microbatch.
struct Function {
  std::string name;
  std::vector<Instruction> instructions = {};
  std::vector<Port> ports = {};
  BySegment<int64_t> extent_bytes = {};
  BySegment<int> chunk = {};  ///< whose frame it uses
};

/// One stream of a call waits until an earlier call has finished on another.
struct CallWait {
  StreamId waiter;
  int call;
  StreamId stream;

  bool operator==(const CallWait&) const = default;
};

/// One use of a function.
struct FunctionCall {
  int function = -1;
  int microbatch = -1;  ///< -1 before and after the microbatches
  int first_grain = 0;  ///< of the microbatch, counted within the replica
  BySegment<int64_t> base = {};
  std::vector<CallWait> waits = {};
};

}  // namespace isotrain
