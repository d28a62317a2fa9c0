#include "tests/harness/model_kernels.h"

#include "tests/harness/local_run.h"

namespace isotrain {

KernelSet gemm_kernels(const std::string& flags, std::initializer_list<int> grains) {
  const ResolvedJob work = resolve_job(job_from("--data synthetic " + flags));
  const Graph& graph = work.network->training;
  KernelSet kernels;
  const auto add = [&](const Node& node) {
    for (int slice = 0; node.kind == NodeKind::Compute && slice < graph.slices(node); ++slice) {
      for (const int samples : grains) {
        const Kernel kernel = graph.kernel(node, slice, samples);
        if (kernel.op->flops(kernel.tiles) > 0) kernels.emplace(kernel.describe(), kernel);
      }
    }
  };
  for (const Block& block : graph.blocks) {
    std::ranges::for_each(block.forward, add);
    std::ranges::for_each(block.backward, add);
  }
  return kernels;
}

}  // namespace isotrain
