#include "runtime/stream_set.h"

#include <utility>

namespace isotrain {

Sequencer::Sequencer(const Plan& plan, const Coordinates& at, Backend& backend) {
  queues_[Stream::Compute] = backend.open_queue();
  for (const Program& program : plan.programs) {
    for (const BodyCall& call : program.script(at).calls) {
      if (bodies_.contains(call.body)) continue;
      bodies_[call.body] = joints_of(plan.bodies[call.body]);
      for (const Instruction& instruction : plan.bodies[call.body].instructions) {
        std::unique_ptr<Queue>& queue = queues_[instruction.route.stream];
        if (!queue) queue = backend.open_queue();
      }
    }
  }
}

std::vector<Sequencer::Joints> Sequencer::joints_of(const Body& body) {
  const std::vector<Instruction>& instructions = body.instructions;
  std::vector<Joints> joints(instructions.size());
  std::map<Stream, int> last;
  for (int i = 0; i < count_of(instructions); ++i) {
    joints[i].first_on_stream = last.insert_or_assign(instructions[i].route.stream, i).second;
    for (const int earlier : instructions[i].waits) joints[earlier].awaited = true;
  }
  for (const auto& [stream, index] : last) joints[index].last_on_stream = true;

  int run_start = -1;
  for (int i = 0; i < count_of(instructions); ++i) {
    const Route& route = instructions[i].route;
    const bool is_kernel = route.action == Action::Kernel && route.stream == Stream::Compute;
    if (run_start < 0 || !instructions[i].waits.empty()) run_start = i;
    if (is_kernel) ++joints[run_start].run_length;
    if (!is_kernel || joints[i].awaited) run_start = -1;
  }
  return joints;
}

void Sequencer::begin(const Script& script) {
  current_call_ = -1;
  call_marks_.clear();
  for (const BodyCall& call : script.calls) {
    for (const CallWait& wait : call.waits) call_marks_[{wait.call, wait.stream}] = {};
  }
}

std::vector<Mark> Sequencer::before(const Step& step) {
  if (std::exchange(current_call_, step.call_index) != step.call_index) instruction_marks_.clear();
  std::vector<Mark> marks;
  for (const int earlier : step.instruction().waits)
    marks.push_back(instruction_marks_.at(earlier));
  if (!bodies_.at(step.call->body)[step.index].first_on_stream) return marks;
  for (const CallWait& wait : step.call->waits) {
    if (wait.waiter == step.instruction().route.stream)
      marks.push_back(call_marks_.at({wait.call, wait.stream}));
  }
  return marks;
}

void Sequencer::after(const Step& step) {
  const Joints& joints = bodies_.at(step.call->body)[step.index];
  const Stream stream = step.instruction().route.stream;
  if (joints.awaited && step.call_index == current_call_)
    instruction_marks_[step.index] = queue(stream).mark();
  if (!joints.last_on_stream) return;
  const auto awaited = call_marks_.find({step.call_index, stream});
  if (awaited != call_marks_.end()) awaited->second = queue(stream).mark();
}

void Sequencer::drain() {
  for (const std::unique_ptr<Queue>& each : queues_) {
    if (each) each->drain();
  }
}

}  // namespace isotrain
