#include "runtime/compiled_kernels.h"

#include "backend/cpu/cpu_backend.h"
#include "compiler/instruction_cursor.h"

namespace isotrain {

namespace {

bool runs_on_host(const Instruction& instruction) {
  return instruction.route.stream == StreamId::Host;
}

}  // namespace

CompiledKernels::CompiledKernels(const Plan& plan, Backend& backend, Range local_ranks)
    : threads_(plan.threads()), launches_(2 * plan.kernels.size() * threads_) {
  if (local_ranks.size() > 1) backend.require_shareable();
  const auto compile = [&](const IssuedInstruction& issued) {
    const Instruction& instruction = issued.instruction();
    if (instruction.kernel < 0 || of(instruction)) return;
    const Kernel& kernel = plan.kernels[instruction.kernel];
    launches_[index(instruction)] =
        runs_on_host(instruction) ? cpu::compile(kernel) : backend.compile(kernel);
  };
  for (int rank = local_ranks.begin; rank < local_ranks.end; ++rank) {
    for (const Program& program : plan.programs)
      for_each_instruction(plan, program.rank_program(plan.mesh().coordinates(rank)), compile);
  }
}

bool CompiledKernels::needs_rehearsal(const Instruction& instruction) {
  return instruction.kernel >= 0 && !runs_on_host(instruction) &&
         rehearsed_.insert(index(instruction)).second;
}

int CompiledKernels::index(const Instruction& instruction) const {
  return 2 * (instruction.kernel * threads_ + instruction.thread) +
         (runs_on_host(instruction) ? 1 : 0);
}

}  // namespace isotrain
