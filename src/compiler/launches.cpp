#include "compiler/launches.h"

#include <map>

#include "ir/merged_grains.h"
#include "ir/operand_bytes.h"

namespace isotrain {

GpuCalls::GpuCalls(const Kernel& kernel) : merged(merged_grains(kernel)) {
  const Batched* batched = as_batched(kernel);
  const int tiles = batched == nullptr ? 1 : merged ? batched->slices : batched->tiles();
  if (batched != nullptr && batched->on_branches()) count = tiles;
  const Kernel& launched = merged ? *merged : kernel;
  const GpuPasses passes = launched.op->gpu_passes(OperandBytes(launched));
  work = {passes.launches * count, passes.launches * ceil_div(count, kBranches),
          passes.bytes * tiles + passes.bytes_for_all};
}

GpuWork step_work(const Plan& plan, const RankProgram& rank_program,
                  const std::function<GpuWork(const Kernel&)>& on_gpu) {
  std::map<int, int64_t> calls;
  for (const FunctionCall& call : rank_program.calls) ++calls[call.function];
  GpuWork total;
  for (const auto& [function, count] : calls) {
    for (const Instruction& instruction : plan.functions[function].instructions) {
      if (instruction.route != Route{}) continue;
      const Kernel& kernel = plan.kernels[instruction.kernel];
      const GpuWork work =
          plan.device == DeviceKind::Cuda
              ? on_gpu(kernel)
              : GpuWork{1, 1, kernel.op->touched_bytes(kernel.tiles) / instruction.part.calls()};
      total = {total.launches + count * work.launches, total.chain + count * work.chain,
               total.bytes + count * work.bytes};
    }
  }
  return total;
}

}  // namespace isotrain
