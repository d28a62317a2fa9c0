#include "compiler/launches.h"

#include <map>

#include "ir/merged_grains.h"
#include "ir/operand_bytes.h"

namespace isotrain {

namespace {

GpuWork work_of_function(const Plan& plan, const Function& function,
                         const std::function<GpuWork(const Kernel&)>& on_gpu) {
  GpuWork total;
  // The longest chain that ends with each instruction, and with the latest that is not aside or is.
  std::vector<int64_t> chains(function.instructions.size());
  std::array<int64_t, 2> latest{};
  for (size_t i = 0; i < chains.size(); ++i) {
    const Instruction& instruction = function.instructions[i];
    if (instruction.route != Route{} || !instruction.waits.empty()) latest.fill(total.chain);
    if (instruction.route != Route{}) continue;
    const Kernel& kernel = plan.kernels[instruction.kernel];
    const GpuWork work =
        plan.device == DeviceKind::Cuda
            ? on_gpu(kernel)
            : GpuWork{1, 1, kernel.op->touched_bytes(kernel.tiles) / instruction.part.calls()};
    int64_t& chain = latest.at(instruction.is_aside ? 1 : 0);
    for (const int earlier : instruction.follows) chain = std::max(chain, chains[earlier]);
    chains[i] = chain += work.chain;
    total = {total.launches + work.launches, std::max(total.chain, chain),
             total.bytes + work.bytes};
  }
  return total;
}

}  // namespace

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
    const GpuWork work = work_of_function(plan, plan.functions[function], on_gpu);
    total = {total.launches + count * work.launches, total.chain + count * work.chain,
             total.bytes + count * work.bytes};
  }
  return total;
}

}  // namespace isotrain
