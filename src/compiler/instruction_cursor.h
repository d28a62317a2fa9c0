#pragma once

#include <optional>

#include "compiler/plan.h"

namespace isotrain {

/// One instruction of one call of a script.
struct Step {
  int call_index;
  int index;
  const BodyCall* call;
  const Body* body;

  const Instruction& instruction() const { return body->instructions[index]; }
};

/// Calls `visit(step)` in the order in which a script's instructions are issued.
template <class Visit>
void for_each_step(const Plan& plan, const Script& script, Visit visit) {
  for (int call = 0; call < count_of(script.calls); ++call) {
    const Body& body = plan.bodies[script.calls[call].body];
    for (int index = 0; index < count_of(body.instructions); ++index) {
      visit(Step{call, index, &script.calls[call], &body});
    }
  }
}

/// Issues one rank's instructions in order. An instruction is held back, with all after it, until
/// the messages that it depends on, and the one before it on its stream, have finished. No device
/// is stricter, so a plan that a Walker can finish cannot deadlock.
class Walker {
 public:
  /// Gives instructions their meaning: runs them, times them or checks them.
  class Reader {
   public:
    virtual ~Reader() = default;
    virtual void start(const Step& step) = 0;
    /// Asked of the oldest unfinished message of each stream, until the answer is yes.
    virtual bool finished(const Step& message) = 0;

    /// Whether it lines up a stream's messages itself, so that one need not hold back the next.
    virtual bool queues_messages() const { return false; }
  };

  Walker(const Plan& plan, const Script& script) : plan_(&plan), script_(&script) {}

  /// Goes on until it would have to wait. Returns whether anything started or finished.
  bool advance(Reader& reader);
  bool done() const;

  /// A message that is holding it up, after `advance`.
  std::optional<Step> awaited(bool messages_queue = false) const;

 private:
  std::optional<Step> next() const;
  bool retire(Reader& reader);

  const Plan* plan_;
  const Script* script_;
  int call_ = 0;
  int index_ = 0;
  std::vector<Step> in_flight_;
};

/// Advances walkers in turn, each with its reader, until none can go on.
/// Returns whether anything happened.
template <class Readers>
bool advance_all(std::vector<Walker>& walkers, Readers& readers) {
  for (bool any = false;; any = true) {
    bool moved = false;
    for (size_t i = 0; i < walkers.size(); ++i) moved = walkers[i].advance(readers[i]) || moved;
    if (!moved) return any;
  }
}

/// Carries a quantity, such as a time, along the dependencies of one rank's instructions.
/// `Join` gives the later of two.
template <class T, class Join>
class Precedence {
 public:
  explicit Precedence(const Script& script) : calls_(script.calls.size()) {}

  /// The join of what `step` must follow. Call it in the order of issue.
  T before(const Step& step) {
    if (step.call_index != current_call_) {
      current_call_ = step.call_index;
      instructions_.assign(step.body->instructions.size(), T{});
    }
    T latest = streams_[step.instruction().route.stream];
    for (const int index : step.instruction().waits) latest = Join()(latest, instructions_[index]);
    for (const CallWait& wait : step.call->waits) {
      if (wait.waiter == step.instruction().route.stream)
        latest = Join()(latest, calls_[wait.call][wait.stream]);
    }
    return latest;
  }

  void finish(const Step& step, const T& value) {
    streams_[step.instruction().route.stream] = value;
    calls_[step.call_index][step.instruction().route.stream] = value;
    if (step.call_index == current_call_) instructions_[step.index] = value;
  }

 private:
  ByStream<T> streams_{};
  std::vector<ByStream<T>> calls_;
  std::vector<T> instructions_;
  int current_call_ = -1;
};

}  // namespace isotrain
