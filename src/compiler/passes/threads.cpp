#include <algorithm>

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

std::pair<int64_t, int64_t> extent_of(const Plan& plan, const Operand& operand) {
  const auto [first, last] = plan.reach(operand);
  const int64_t space = in_space(static_cast<int>(plan.buffers[operand.buffer].segment), 0);
  return {space + first, space + last};
}

Latest needed_by(const Plan& plan, const Instruction& instruction, IntervalMap<Users>& memory) {
  Latest needed;
  instruction.for_each_operand([&](const Operand& operand, bool /*reads*/, bool writes) {
    const auto [begin, end] = extent_of(plan, operand);
    memory.for_each(begin, end, [&](const Users& users) {
      include(needed, users.writer);
      if (writes) include(needed, users.readers);
      if (!operand.commutes) include(needed, users.adders);
    });
  });
  return needed;
}

/// `parts` are those of the instruction's kernel so far.
void note_uses(const Plan& plan, const Instruction& instruction, const Latest& parts,
               IntervalMap<Users>& memory) {
  instruction.for_each_operand([&](const Operand& operand, bool /*reads*/, bool writes) {
    const auto [begin, end] = extent_of(plan, operand);
    if (writes && !operand.commutes) return memory.assign(begin, end, {parts, {}});
    memory.for_each(begin, end, [&](Users& users) {
      include(operand.commutes ? users.adders : users.readers, parts);
    });
  });
}

void order_kernels(const Plan& plan, Function& function) {
  IntervalMap<Users> memory;
  std::vector awaited(plan.sequences(), std::vector(plan.sequences(), -1));
  for (int i = 0; i < count_of(function.instructions); ++i) {
    Instruction& instruction = function.instructions[i];
    if (instruction.route != Route{}) continue;
    for (const auto& [thread, index] : needed_by(plan, instruction, memory)) {
      int& known = awaited[instruction.sequence()][thread];
      if (thread == instruction.sequence() || index <= known) continue;
      known = index;
      instruction.follows.push_back(index);
    }
    if (instruction.part.number + 1 < instruction.part.count) continue;
    Latest parts;
    for (int part = i - instruction.part.number; part <= i; ++part) {
      parts[function.instructions[part].sequence()] = part;
      note_uses(plan, function.instructions[part], parts, memory);
    }
  }
}

}  // namespace

void order_threads(Plan& plan) {
  for (Function& function : plan.functions) {
    if (plan.threads() > 1 || std::ranges::any_of(function.instructions, &Instruction::is_aside))
      order_kernels(plan, function);
  }
}

}  // namespace isotrain
