#include "base/text.h"
#include "compiler/rendezvous.h"
#include "compiler/verify/checks.h"

namespace isotrain {
namespace {

int64_t message_bytes(const Instruction& instruction) {
  return (instruction.inputs.empty() ? instruction.outputs : instruction.inputs)[0].bytes;
}

bool lengths_agree(const Instruction& instruction, int ranks) {
  if (!instruction.route.collective()) return true;
  const Action action = instruction.route.action;
  return instruction.inputs[0].bytes * (action == Action::AllGather ? ranks : 1) ==
         instruction.outputs[0].bytes * (action == Action::ReduceScatter ? ranks : 1);
}

bool match(const IssuedInstruction& first, const IssuedInstruction& second) {
  const Instruction& a = first.instruction();
  const Instruction& b = second.instruction();
  const bool actions_fit =
      a.route.collective() ? a.route.action == b.route.action
                           : a.route.action == Action::Send && b.route.action == Action::Receive;
  return actions_fit && a.type == b.type && message_bytes(a) == message_bytes(b) &&
         first.call->microbatch == second.call->microbatch;
}

class MessageChecker final : public InstructionCursor::Reader {
 public:
  MessageChecker(const Plan& plan, const Program& program,
                 Rendezvous<IssuedInstruction>& rendezvous, int rank)
      : plan_(&plan), program_(&program), rendezvous_(&rendezvous), rank_(rank) {}

  void start(const IssuedInstruction& issued) override {
    const Route& route = issued.instruction().route;
    if (!route.communicates()) return;
    const Coordinates at = program_->representative(rank_);
    if (!lengths_agree(issued.instruction(), plan_->mesh().size(route.axis))) {
      reject(at, describe(*plan_, issued) + " has an input and an output of unfitting lengths");
    }
    const auto members = rendezvous_->arrive(rank_, route, issued);
    for (size_t i = 1; i < members.size(); ++i) {
      if (match(members[0].payload, members[i].payload)) continue;
      reject(program_->representative(members[0].rank),
             fmt::format("{} does not match {} at {}", describe(*plan_, members[0].payload),
                         describe(*plan_, members[i].payload),
                         to_string(program_->representative(members[i].rank))));
    }
  }

  bool finished(const IssuedInstruction& message) override {
    return rendezvous_->finished(rank_, message.instruction().route.stream);
  }

 private:
  const Plan* plan_;
  const Program* program_;
  Rendezvous<IssuedInstruction>* rendezvous_;
  int rank_;
};

}  // namespace

void check_messages(const Plan& plan, const Program& program) {
  Rendezvous<IssuedInstruction> rendezvous(program.folded);
  std::vector<InstructionCursor> cursors;
  std::vector<MessageChecker> checkers;
  for (int rank = 0; rank < program.folded.ranks(); ++rank) {
    cursors.emplace_back(plan, program.rank_programs[rank]);
    checkers.emplace_back(plan, program, rendezvous, rank);
  }
  advance_all(cursors, checkers);

  std::vector<std::string> stuck;
  for (int rank = 0; rank < count_of(cursors); ++rank) {
    if (const std::optional<IssuedInstruction> issued = cursors[rank].awaited()) {
      stuck.push_back(fmt::format("{} waits for {}", to_string(program.representative(rank)),
                                  describe(plan, *issued)));
    }
  }
  if (!stuck.empty()) fail("the plan would deadlock: {}", join(stuck, "; "));
}

}  // namespace isotrain
