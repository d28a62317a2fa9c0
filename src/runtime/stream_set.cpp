#include "runtime/stream_set.h"

#include <utility>

namespace isotrain {

StreamSet::StreamSet(const Plan& plan, const Coordinates& at, Backend& backend) {
  streams_[StreamId::Compute] = backend.open_stream();
  for (const Program& program : plan.programs) {
    for (const FunctionCall& call : program.rank_program(at).calls) {
      if (functions_.contains(call.function)) continue;
      functions_[call.function] = joints_of(plan.functions[call.function]);
      for (const Instruction& instruction : plan.functions[call.function].instructions) {
        std::unique_ptr<Stream>& stream = streams_[instruction.route.stream];
        if (!stream) stream = backend.open_stream();
      }
    }
  }
}

std::vector<StreamSet::Joints> StreamSet::joints_of(const Function& function) {
  const std::vector<Instruction>& instructions = function.instructions;
  std::vector<Joints> joints(instructions.size());
  std::map<StreamId, int> last;
  for (int i = 0; i < count_of(instructions); ++i) {
    joints[i].first_on_stream = last.insert_or_assign(instructions[i].route.stream, i).second;
    for (const int earlier : instructions[i].waits) joints[earlier].awaited = true;
  }
  for (const auto& [stream_id, index] : last) joints[index].last_on_stream = true;

  int run_start = -1;
  for (int i = 0; i < count_of(instructions); ++i) {
    const Route& route = instructions[i].route;
    const bool is_kernel = route.action == Action::Kernel && route.stream == StreamId::Compute;
    if (run_start < 0 || !instructions[i].waits.empty()) run_start = i;
    if (is_kernel) ++joints[run_start].run_length;
    if (!is_kernel || joints[i].awaited) run_start = -1;
  }
  return joints;
}

void StreamSet::begin(const RankProgram& rank_program) {
  current_call_ = -1;
  call_events_.clear();
  for (const FunctionCall& call : rank_program.calls) {
    for (const CallWait& wait : call.waits) call_events_[{wait.call, wait.stream}] = {};
  }
}

std::vector<Event> StreamSet::before(const IssuedInstruction& issued) {
  if (std::exchange(current_call_, issued.call_index) != issued.call_index)
    instruction_events_.clear();
  std::vector<Event> events;
  for (const int earlier : issued.instruction().waits)
    events.push_back(instruction_events_.at(earlier));
  if (!functions_.at(issued.call->function)[issued.index].first_on_stream) return events;
  for (const CallWait& wait : issued.call->waits) {
    if (wait.waiter == issued.instruction().route.stream)
      events.push_back(call_events_.at({wait.call, wait.stream}));
  }
  return events;
}

void StreamSet::after(const IssuedInstruction& issued) {
  const Joints& joints = functions_.at(issued.call->function)[issued.index];
  const StreamId stream_id = issued.instruction().route.stream;
  if (joints.awaited && issued.call_index == current_call_)
    instruction_events_[issued.index] = stream(stream_id).record_event();
  if (!joints.last_on_stream) return;
  const auto awaited = call_events_.find({issued.call_index, stream_id});
  if (awaited != call_events_.end()) awaited->second = stream(stream_id).record_event();
}

void StreamSet::drain() {
  for (const std::unique_ptr<Stream>& each : streams_) {
    if (each) each->drain();
  }
}

}  // namespace isotrain
