#include "compiler/instruction_cursor.h"

namespace isotrain {
namespace {

bool must_follow(const Step& later, const Step& earlier, bool messages_queue) {
  const Stream waiter = later.instruction().route.stream;
  const Stream stream = earlier.instruction().route.stream;
  if (waiter == stream) return !messages_queue;
  return later.call_index == earlier.call_index
             ? std::ranges::count(later.instruction().waits, earlier.index) > 0
             : std::ranges::count(later.call->waits, CallWait{waiter, earlier.call_index, stream}) >
                   0;
}

}  // namespace

std::optional<Step> Walker::next() const {
  if (call_ == count_of(script_->calls)) return std::nullopt;
  const BodyCall& call = script_->calls[call_];
  return Step{call_, index_, &call, &plan_->bodies[call.body]};
}

std::optional<Step> Walker::awaited(bool messages_queue) const {
  const std::optional<Step> step = next();
  for (const Step& message : in_flight_) {
    if (!step || must_follow(*step, message, messages_queue)) return message;
  }
  return std::nullopt;
}

bool Walker::retire(Reader& reader) {
  ByStream<bool> busy{};
  return std::erase_if(in_flight_, [&](const Step& message) {
           bool& behind_another = busy[message.instruction().route.stream];
           behind_another = behind_another || !reader.finished(message);
           return !behind_another;
         }) > 0;
}

bool Walker::advance(Reader& reader) {
  for (bool moved = false;; moved = true) {
    // Asking after every instruction also lets MPI move its messages during compute.
    const bool retired = retire(reader);
    const std::optional<Step> step = next();
    if (!step || awaited(reader.queues_messages())) return moved || retired;
    reader.start(*step);
    if (step->instruction().route.communicates()) in_flight_.push_back(*step);
    if (++index_ == count_of(step->body->instructions)) {
      ++call_;
      index_ = 0;
    }
  }
}

bool Walker::done() const { return !next() && in_flight_.empty(); }

}  // namespace isotrain
