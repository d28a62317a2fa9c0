#pragma once

#include <optional>

#include "compiler/plan.h"

namespace isotrain {

/// One instruction of one call of a rank program.
struct IssuedInstruction {
  int call_index;
  int index;
  const FunctionCall* call;
  const Function* function;

  const Instruction& instruction() const { return function->instructions[index]; }
};

/// Calls `visit(issued)` in the order in which a rank program's instructions are issued.
template <class Visit>
void for_each_instruction(const Plan& plan, const RankProgram& rank_program, Visit visit) {
  for (int call = 0; call < count_of(rank_program.calls); ++call) {
    const Function& function = plan.functions[rank_program.calls[call].function];
    for (int index = 0; index < count_of(function.instructions); ++index) {
      visit(IssuedInstruction{call, index, &rank_program.calls[call], &function});
    }
  }
}

/// Issues one rank's instructions in order. An instruction is held back, with all after it, until
/// the messages that it depends on, and the one before it on its stream, have finished. No device
/// is stricter, so a plan that an InstructionCursor can finish cannot deadlock.
class InstructionCursor {
 public:
  /// Gives instructions their meaning: runs them, times them or checks them.
  class Reader {
   public:
    virtual ~Reader() = default;
    virtual void start(const IssuedInstruction& issued) = 0;
    /// Asked of the oldest unfinished message of each stream, until the answer is yes.
    virtual bool finished(const IssuedInstruction& message) = 0;

    /// Whether it lines up a stream's messages itself, so that one need not hold back the next.
    virtual bool queues_messages() const { return false; }
  };

  InstructionCursor(const Plan& plan, const RankProgram& rank_program)
      : plan_(&plan), rank_program_(&rank_program) {}

  /// Goes on until it would have to wait. Returns whether anything started or finished.
  bool advance(Reader& reader);
  bool done() const;

  /// A message that is holding it up, after `advance`.
  std::optional<IssuedInstruction> awaited(bool messages_queue = false) const;

 private:
  std::optional<IssuedInstruction> next() const;
  bool retire(Reader& reader);

  const Plan* plan_;
  const RankProgram* rank_program_;
  int call_ = 0;
  int index_ = 0;
  ByStream<std::vector<IssuedInstruction>> in_flight_{};  ///< from the oldest on
};

/// Advances cursors in turn, each with its reader, until none can go on.
/// Returns whether anything happened.
template <class Readers>
bool advance_all(std::vector<InstructionCursor>& cursors, Readers& readers) {
  for (bool any = false;; any = true) {
    bool moved = false;
    for (size_t i = 0; i < cursors.size(); ++i) moved = cursors[i].advance(readers[i]) || moved;
    if (!moved) return any;
  }
}

/// Carries a quantity, such as a time, along the dependencies of one rank's instructions.
/// `Join` gives the later of two.
template <class T, class Join>
class Precedence {
 public:
  explicit Precedence(const RankProgram& rank_program) : calls_(rank_program.calls.size()) {}

  /// The join of what `issued` must follow. Call it in the order of issue.
  T before(const IssuedInstruction& issued) {
    if (issued.call_index != current_call_) {
      current_call_ = issued.call_index;
      instructions_.assign(issued.function->instructions.size(), T{});
    }
    T latest = streams_[issued.instruction().route.stream];
    for (const int index : issued.instruction().waits)
      latest = Join()(latest, instructions_[index]);
    for (const CallWait& wait : issued.call->waits) {
      if (wait.waiter == issued.instruction().route.stream)
        latest = Join()(latest, calls_[wait.call][wait.stream]);
    }
    return latest;
  }

  void finish(const IssuedInstruction& issued, const T& value) {
    streams_[issued.instruction().route.stream] = value;
    calls_[issued.call_index][issued.instruction().route.stream] = value;
    if (issued.call_index == current_call_) instructions_[issued.index] = value;
  }

 private:
  ByStream<T> streams_{};
  std::vector<ByStream<T>> calls_;
  std::vector<T> instructions_;
  int current_call_ = -1;
};

}  // namespace isotrain
