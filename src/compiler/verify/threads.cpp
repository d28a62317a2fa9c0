#include <set>

#include "compiler/interval_map.h"
#include "compiler/verify/checks.h"

namespace isotrain {

namespace {

/// For each thread, one more than the last of its kernels that is known to have run.
using ThreadClock = std::vector<int>;

struct Uses {
  ThreadClock written, read;
  ThreadClock added = {};  ///< in any order
};

bool follows(const ThreadClock& later, const ThreadClock& earlier) {
  return std::equal(earlier.begin(), earlier.end(), later.begin(), std::less_equal());
}

void advance(ThreadClock& clock, const ThreadClock& other) {
  clock.resize(other.size());
  std::ranges::transform(clock, other, clock.begin(), [](int a, int b) { return std::max(a, b); });
}

/// Whether it is the next part of the kernel that the instruction before it has a part of.
bool continues(const Instruction& part, const Instruction& before) {
  return part.part.place() == before.part.place() + 1 && part.part.count == before.part.count &&
         part.kernel == before.kernel && (part.thread > before.thread || part.part.number == 0);
}

bool lacks_a_part(const std::vector<Instruction>& all, int i) {
  const KernelPart& part = all[i].part;
  const bool has_next = i + 1 < count_of(all) && continues(all[i + 1], all[i]);
  const bool has_previous = i > 0 && continues(all[i], all[i - 1]);
  return (part.place() + 1 < part.calls() && !has_next) || (part.place() > 0 && !has_previous);
}

/// With an earlier part of its kernel, which it does not wait for. Parts in rounds divide theirs.
bool has_clashing_workspace(const Plan& plan, const std::vector<Instruction>& all, int i) {
  const std::optional<Operand>& own = all[i].workspace;
  if (!own || all[i].part.shares_workspace()) return false;
  const auto overlaps = [&, mine = plan.reach(*own)](const Instruction& other) {
    return other.workspace && plan.reach(*other.workspace).first < mine.second &&
           mine.first < plan.reach(*other.workspace).second;
  };
  return std::any_of(all.begin() + i - all[i].part.number, all.begin() + i, overlaps);
}

/// Within one call. All threads meet before the next.
void check_call(const Plan& plan, IssuedInstruction issued, const Coordinates& at) {
  const auto complain = [&](const char* what) { reject(at, describe(plan, issued) + what); };
  const std::vector<Instruction>& all = issued.function->instructions;
  IntervalMap<Uses> memory;
  std::vector threads(plan.sequences(), ThreadClock(plan.sequences()));
  std::vector clocks(all.size(), ThreadClock(plan.sequences()));
  const auto note_uses = [&](const Instruction& instruction, const ThreadClock& parts) {
    instruction.for_each_operand([&](const Operand& operand, bool /*reads*/, bool writes) {
      const int64_t begin = plan.address(*issued.call, operand, at.dp_rank);
      if (writes && !operand.commutes)
        return memory.assign(begin, begin + operand.bytes, {parts, {}});
      memory.for_each(begin, begin + operand.bytes, [&](Uses& uses) {
        advance(operand.commutes ? uses.added : uses.read, parts);
      });
    });
  };
  for (int& i = issued.index; i < count_of(all); ++i) {
    const Instruction& instruction = all[i];
    if (instruction.route != Route{}) continue;
    const bool is_last_part = instruction.part.number + 1 == instruction.part.count;
    if (lacks_a_part(all, i)) complain(" is a part of a kernel that lacks another");
    if (has_clashing_workspace(plan, all, i)) complain(" has the workspace of another part");
    ThreadClock& now = threads.at(instruction.sequence());
    for (const int index : instruction.follows) {
      if (index >= i) complain(" follows a kernel that is issued after it");
      advance(now, clocks[index]);
    }
    now[instruction.sequence()] = i + 1;
    clocks[i] = now;
    instruction.for_each_operand([&](const Operand& operand, bool /*reads*/, bool writes) {
      const int64_t begin = plan.address(*issued.call, operand, at.dp_rank);
      memory.for_each(begin, begin + operand.bytes, [&](const Uses& uses) {
        if (!follows(now, uses.written) || (writes && !follows(now, uses.read)) ||
            (!operand.commutes && !follows(now, uses.added)))
          complain(" uses bytes that another thread may be using");
      });
    });
    ThreadClock parts(plan.sequences());
    for (int part = i - instruction.part.number; is_last_part && part <= i; ++part) {
      parts[all[part].sequence()] = part + 1;
      note_uses(all[part], parts);
    }
  }
}

}  // namespace

void check_threads(const Plan& plan, const RankProgram& rank_program, const Coordinates& at) {
  std::set<int> checked;
  for (int i = 0; plan.sequences() > 1 && i < count_of(rank_program.calls); ++i) {
    const FunctionCall& call = rank_program.calls[i];
    if (checked.insert(call.function).second)
      check_call(plan, {i, 0, &call, &plan.functions[call.function]}, at);
  }
}

}  // namespace isotrain
