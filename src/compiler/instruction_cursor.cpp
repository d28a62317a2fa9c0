#include "compiler/instruction_cursor.h"

namespace isotrain {
namespace {

bool must_follow(const IssuedInstruction& later, const IssuedInstruction& earlier,
                 bool messages_queue) {
  const StreamId waiter = later.instruction().route.stream;
  const StreamId stream = earlier.instruction().route.stream;
  if (waiter == stream) return !messages_queue;
  return later.call_index == earlier.call_index
             ? std::ranges::count(later.instruction().waits, earlier.index) > 0
             : std::ranges::count(later.call->waits, CallWait{waiter, earlier.call_index, stream}) >
                   0;
}

}  // namespace

std::optional<IssuedInstruction> InstructionCursor::next() const {
  if (call_ == count_of(rank_program_->calls)) return std::nullopt;
  const FunctionCall& call = rank_program_->calls[call_];
  return IssuedInstruction{call_, index_, &call, &plan_->functions[call.function]};
}

std::optional<IssuedInstruction> InstructionCursor::awaited(bool messages_queue) const {
  const std::optional<IssuedInstruction> issued = next();
  for (const IssuedInstruction& message : in_flight_) {
    if (!issued || must_follow(*issued, message, messages_queue)) return message;
  }
  return std::nullopt;
}

bool InstructionCursor::retire(Reader& reader) {
  ByStream<bool> busy{};
  return std::erase_if(in_flight_, [&](const IssuedInstruction& message) {
           bool& behind_another = busy[message.instruction().route.stream];
           behind_another = behind_another || !reader.finished(message);
           return !behind_another;
         }) > 0;
}

bool InstructionCursor::advance(Reader& reader) {
  for (bool moved = false;; moved = true) {
    // Asking after every instruction also lets MPI move its messages during compute.
    const bool retired = retire(reader);
    const std::optional<IssuedInstruction> issued = next();
    if (!issued || awaited(reader.queues_messages())) return moved || retired;
    reader.start(*issued);
    if (issued->instruction().route.communicates()) in_flight_.push_back(*issued);
    if (++index_ == count_of(issued->function->instructions)) {
      ++call_;
      index_ = 0;
    }
  }
}

bool InstructionCursor::done() const { return !next() && in_flight_.empty(); }

}  // namespace isotrain
