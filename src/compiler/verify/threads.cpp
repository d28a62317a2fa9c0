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

/// Within one call. All threads meet before the next.
void check_call(const Plan& plan, IssuedInstruction issued, const Coordinates& at) {
  const auto complain = [&](const char* what) { reject(at, describe(plan, issued) + what); };
  IntervalMap<Uses> memory;
  std::vector threads(plan.threads(), ThreadClock(plan.threads()));
  std::vector clocks(issued.function->instructions.size(), ThreadClock(plan.threads()));
  for (; issued.index < count_of(clocks); ++issued.index) {
    const Instruction& instruction = issued.instruction();
    if (instruction.route != Route{}) continue;
    ThreadClock& now = threads.at(instruction.thread);
    for (const int index : instruction.follows) {
      if (index >= issued.index) complain(" follows a kernel that is issued after it");
      std::ranges::transform(now, clocks[index], now.begin(),
                             [](int a, int b) { return std::max(a, b); });
    }
    now[instruction.thread] = issued.index + 1;
    clocks[issued.index] = now;
    instruction.for_each_operand([&](const Operand& operand, bool /*reads*/, bool writes) {
      const int64_t begin = plan.address(*issued.call, operand, at.dp_rank);
      memory.for_each(begin, begin + operand.bytes, [&](Uses& uses) {
        if (!follows(now, uses.written) || (writes && !follows(now, uses.read)) ||
            (!operand.commutes && !follows(now, uses.added)))
          complain(" uses bytes that another thread may be using");
        ThreadClock& use = operand.commutes ? uses.added : uses.read;
        use.resize(now.size());
        use[instruction.thread] = issued.index + 1;
      });
      if (writes && !operand.commutes) memory.assign(begin, begin + operand.bytes, {now, {}});
    });
  }
}

}  // namespace

void check_threads(const Plan& plan, const RankProgram& rank_program, const Coordinates& at) {
  std::set<int> checked;
  for (int i = 0; plan.threads() > 1 && i < count_of(rank_program.calls); ++i) {
    const FunctionCall& call = rank_program.calls[i];
    if (checked.insert(call.function).second)
      check_call(plan, {i, 0, &call, &plan.functions[call.function]}, at);
  }
}

}  // namespace isotrain
