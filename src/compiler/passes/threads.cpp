#include "compiler/interval_map.h"
#include "compiler/passes/passes.h"

namespace isotrain {

namespace {

/// For each thread, its latest kernel.
using Latest = std::map<int, int>;

struct Users {
  Latest writer, readers;
  Latest adders = {};  ///< which need no order among themselves
};

void include(Latest& into, const Latest& from) {
  for (const auto& [thread, index] : from) into[thread] = std::max(into[thread], index);
}

void order_kernels(const Plan& plan, Function& function) {
  IntervalMap<Users> memory;
  std::vector awaited(plan.threads(), std::vector(plan.threads(), -1));
  for (int i = 0; i < count_of(function.instructions); ++i) {
    Instruction& instruction = function.instructions[i];
    if (instruction.route != Route{}) continue;
    Latest needed;
    instruction.for_each_operand([&](const Operand& operand, bool /*reads*/, bool writes) {
      const auto [first, last] = plan.reach(operand);
      const int64_t space = in_space(static_cast<int>(plan.buffers[operand.buffer].segment), 0);
      const int64_t begin = space + first;
      const int64_t end = space + last;
      memory.for_each(begin, end, [&](Users& users) {
        include(needed, users.writer);
        if (writes) include(needed, users.readers);
        if (!operand.commutes) include(needed, users.adders);
        (operand.commutes ? users.adders : users.readers)[instruction.thread] = i;
      });
      if (writes && !operand.commutes) memory.assign(begin, end, {{{instruction.thread, i}}, {}});
    });
    for (const auto& [thread, index] : needed) {
      int& known = awaited[instruction.thread][thread];
      if (thread == instruction.thread || index <= known) continue;
      known = index;
      instruction.follows.push_back(index);
    }
  }
}

}  // namespace

void order_threads(Plan& plan) {
  if (plan.threads() == 1) return;
  for (Function& function : plan.functions) order_kernels(plan, function);
}

}  // namespace isotrain
