#pragma once

#include <limits>
#include <map>
#include <string>
#include <unordered_map>

#include "compiler/plan.h"

namespace isotrain {

/// Appends buffers, kernels and functions to a plan.
class Emitter {
 public:
  explicit Emitter(Plan& plan) : plan_(plan) {}

  const Plan& plan() const { return plan_; }

  /// The stage and TP rank whose functions are being written, and its state once that is laid out.
  void move_to(const Coordinates& at) { at_ = at; }
  const Coordinates& at() const { return at_; }
  const RankState& state() const { return plan_.state(at_); }

  /// A buffer that lives from its first use in a function to its last.
  Operand scratch(std::string name, int64_t bytes);

  /// Scratch whose content is dead after each tile, so that the grains of one node can share it:
  /// the same name and length give a thread the same buffer until `release_temporaries`.
  Operand temporary(const std::string& name, int64_t bytes) {
    return temporary(name, bytes, thread_);
  }
  void release_temporaries() { temporaries_.clear(); }

  /// A buffer at the end of a segment that is `used_bytes` long so far.
  Operand append(Buffer buffer, int64_t& used_bytes);

  /// Attributes the instructions that follow to a block, or with -1 to none.
  void enter_block(int block) { block_ = block; }

  /// The kernels that follow work on this one of several independent tiles, which the threads take
  /// in turn. If there are only so many `tiles`, the threads that are left over share each kernel.
  void take_tile(int tile, int tiles = std::numeric_limits<int>::max()) {
    team_ = std::max(plan_.threads() / tiles, 1);
    thread_ = tile * team_ % plan_.threads();
  }

  /// These add to the current function. A kernel or a copy takes the stream that suits its
  /// operands. Of a kernel in parts, the last is returned.
  Instruction& kernel(OpPtr op, const std::vector<TensorView>& inputs,
                      const std::vector<TensorView>& outputs);
  void clear(const Operand& buffer);
  void copy(const Operand& from, const Operand& to);
  /// Copies a tile to the start of `room`, and returns the copy.
  TensorView copy_into(const TensorView& tile, const Operand& room);
  void collective(Action action, Axis axis, const Operand& input, const Operand& output,
                  DType type = DType::F32);
  void send(StreamId stream, int hop, const Operand& message);
  void receive(StreamId stream, int hop, const Operand& message);
  void port(const Port& port) { function_.ports.push_back(port); }

  /// Closes the current function and returns its number, or -1 if it is empty.
  int finish(std::string name);

 private:
  Instruction& add(Instruction instruction);
  Operand temporary(const std::string& name, int64_t bytes, int thread);
  bool in_host_memory(const Operand& operand) const {
    return on_host(plan_.buffers[operand.buffer].segment);
  }

  Plan& plan_;
  Coordinates at_;
  int block_ = -1;
  int thread_ = 0;
  int team_ = 1;  ///< of the threads from that one on
  Function function_;
  std::map<std::tuple<std::string, int64_t, int>, Operand> temporaries_;
  std::unordered_map<std::string, int> kernel_numbers_;
};

}  // namespace isotrain
