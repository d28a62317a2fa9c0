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
  std::optional<IssuedInstruction> oldest;
  const auto place = [](const IssuedInstruction& of) { return std::pair(of.call_index, of.index); };
  for (const std::vector<IssuedInstruction>& queue : in_flight_) {
    const auto message = std::ranges::find_if(queue, [&](const IssuedInstruction& earlier) {
      return !issued || must_follow(*issued, earlier, messages_queue);
    });
    if (message != queue.end() && (!oldest || place(*message) < place(*oldest))) oldest = *message;
  }
  return oldest;
}

bool InstructionCursor::retire(Reader& reader) {
  bool any = false;
  for (std::vector<IssuedInstruction>& queue : in_flight_) {
    const auto unfinished = std::ranges::find_if_not(
        queue, [&](const IssuedInstruction& message) { return reader.finished(message); });
    any = any || unfinished != queue.begin();
    queue.erase(queue.begin(), unfinished);
  }
  return any;
}

bool InstructionCursor::advance(Reader& reader) {
  for (bool moved = false;; moved = true) {
    // Asking after every instruction also lets MPI move its messages during compute.
    const bool retired = retire(reader);
    const std::optional<IssuedInstruction> issued = next();
    if (!issued || awaited(reader.queues_messages())) return moved || retired;
    reader.start(*issued);
    const Route& route = issued->instruction().route;
    if (route.communicates()) in_flight_[route.stream].push_back(*issued);
    if (++index_ == count_of(issued->function->instructions)) {
      ++call_;
      index_ = 0;
    }
  }
}

bool InstructionCursor::done() const {
  return !next() &&
         std::ranges::all_of(in_flight_, [](const auto& queue) { return queue.empty(); });
}

}  // namespace isotrain
