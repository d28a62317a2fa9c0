#include "backend/cuda/small_memsets.h"

#include <array>
#include <vector>

#include "backend/cuda/check.h"
#include "backend/cuda/clear.h"

// CUDA 13 has added an argument for the kinds of edges. A memset has only the usual kind.
#if CUDART_VERSION >= 13000
#define ISOTRAIN_USUAL_EDGES nullptr,
#else
#define ISOTRAIN_USUAL_EDGES
#endif

namespace isotrain::cuda {

namespace {

/// One block sets so many bytes in about the time of its launch.
constexpr size_t kMostSetBytes = 4096;

/// `list(nodes, count)` gives only the count if `nodes` is null.
template <class List>
std::vector<cudaGraphNode_t> nodes_from(const char* what, List list) {
  size_t count = 0;
  check(list(nullptr, &count), what);
  std::vector<cudaGraphNode_t> nodes(count);
  if (count > 0) check(list(nodes.data(), &count), what);
  return nodes;
}

void replace_by_kernel(cudaGraph_t graph, cudaGraphNode_t memset, void* to, size_t bytes) {
  const auto before =
      nodes_from("cudaGraphNodeGetDependencies", [&](cudaGraphNode_t* nodes, size_t* count) {
        return cudaGraphNodeGetDependencies(memset, nodes, ISOTRAIN_USUAL_EDGES count);
      });
  const auto after =
      nodes_from("cudaGraphNodeGetDependentNodes", [&](cudaGraphNode_t* nodes, size_t* count) {
        return cudaGraphNodeGetDependentNodes(memset, nodes, ISOTRAIN_USUAL_EDGES count);
      });
  std::array<void*, 2> arguments{static_cast<void*>(&to), &bytes};
  cudaKernelNodeParams parameters{};
  parameters.func = clear_kernel();
  parameters.gridDim = 1;
  parameters.blockDim = kClearingThreads;
  parameters.kernelParams = arguments.data();
  cudaGraphNode_t kernel = nullptr;
  check(cudaGraphAddKernelNode(&kernel, graph, before.data(), before.size(), &parameters),
        "cudaGraphAddKernelNode");
  for (const cudaGraphNode_t& next : after) {
    check(cudaGraphAddDependencies(graph, &kernel, &next, ISOTRAIN_USUAL_EDGES 1),
          "cudaGraphAddDependencies");
  }
  check(cudaGraphDestroyNode(memset), "cudaGraphDestroyNode");
}

}  // namespace

void replace_small_memsets(cudaGraph_t graph) {
  const auto all = [&](cudaGraphNode_t* nodes, size_t* count) {
    return cudaGraphGetNodes(graph, nodes, count);
  };
  for (cudaGraphNode_t node : nodes_from("cudaGraphGetNodes", all)) {
    cudaGraphNodeType type{};
    check(cudaGraphNodeGetType(node, &type), "cudaGraphNodeGetType");
    if (type != cudaGraphNodeTypeMemset) continue;
    cudaMemsetParams set{};
    check(cudaGraphMemsetNodeGetParams(node, &set), "cudaGraphMemsetNodeGetParams");
    const size_t bytes = set.width * set.elementSize;
    if (set.height == 1 && set.value == 0 && bytes <= kMostSetBytes)
      replace_by_kernel(graph, node, set.dst, bytes);
  }
}

}  // namespace isotrain::cuda
