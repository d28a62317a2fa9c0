// The CUDA runtime's calls that capture, edit and launch a graph.

#include <algorithm>
#include <span>

#include "tests/stand_in/graphs.h"
#include "tests/stand_in/runtime.h"

// CUDA 13 has added an argument for the kinds of edges.
#if CUDART_VERSION >= 13000
#define EDGE_DATA(type) type* /*kinds*/,
#else
#define EDGE_DATA(type)
#endif

namespace isotrain::stand_in {

namespace {

std::map<const void*, KernelCode>& named_kernels() {
  static std::map<const void*, KernelCode> all;
  return all;
}

Node* node_of(cudaGraphNode_t handle) { return &Handles<Node>::get(handle); }

void list(const std::vector<Node*>& nodes, cudaGraphNode_t* to, size_t* count) {
  require(to == nullptr || *count == nodes.size(), "a list of nodes has room for just all of them");
  *count = nodes.size();
  for (size_t i = 0; to != nullptr && i < nodes.size(); ++i)
    to[i] = reinterpret_cast<cudaGraphNode_t>(nodes[i]);
}

}  // namespace

void register_kernel(const KernelCode& kernel) { named_kernels()[kernel.address] = kernel; }

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  Stream& stream = Handles<Stream>::get(handle);
  require(!stream.capture, "captures do not nest");
  return call(__func__, [&] {
    stream.capture = std::make_shared<Capture>(Capture{nullptr, {&stream}});
    Handles<Graph>::create(&stream.capture->graph);
    runtime().in_strict_capture = mode != cudaStreamCaptureModeRelaxed;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const Stream& origin = Handles<Stream>::get(handle);
  const std::shared_ptr<Capture> capture = origin.capture;
  if (!capture || capture->streams.front() != &origin)
    broken("a capture ends on the stream where it has begun");
  require(Graph::in_order(origin.last_nodes).size() == capture->graph->nodes.size(),
          "every branch of a capture is joined before it ends");
  for (Stream* stream : capture->streams) {
    stream->capture = nullptr;
    stream->last_nodes.clear();
  }
  runtime().in_strict_capture = false;
  return call(__func__, [&] { *graph = reinterpret_cast<cudaGraph_t>(capture->graph); });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return call(__func__, [&] {
    for (const Node* node : Handles<Graph>::get(graph).nodes) Handles<Node>::destroy(node);
    Handles<Graph>::destroy(graph);
  });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return call(__func__, [&] { list(Handles<Graph>::get(graph).nodes, nodes, count); });
}
cudaError_t cudaGraphNodeGetDependencies(cudaGraphNode_t node, cudaGraphNode_t* nodes,
                                         EDGE_DATA(cudaGraphEdgeData) size_t* count) {
  return call(__func__, [&] { list(node_of(node)->dependencies, nodes, count); });
}
cudaError_t cudaGraphNodeGetDependentNodes(cudaGraphNode_t node, cudaGraphNode_t* nodes,
                                           EDGE_DATA(cudaGraphEdgeData) size_t* count) {
  return call(__func__, [&] { list(node_of(node)->dependents, nodes, count); });
}
cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, cudaGraphNodeType* type) {
  return call(__func__, [&] { *type = node_of(node)->type; });
}
cudaError_t cudaGraphMemsetNodeGetParams(cudaGraphNode_t node, cudaMemsetParams* parameters) {
  require(node_of(node)->type == cudaGraphNodeTypeMemset, "only a memset has its parameters");
  return call(__func__, [&] { *parameters = node_of(node)->memset; });
}

cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                   const cudaGraphNode_t* dependencies, size_t count,
                                   const cudaKernelNodeParams* parameters) {
  const auto& [code, blocks, threads, shared_bytes, arguments, extra] = *parameters;
  require(named_kernels().contains(code), "a kernel's node names a kernel");
  require(threads.y * threads.z == 1 && shared_bytes == 0 && extra == nullptr,
          "the stand-in's nodes take only a row of threads and a list of arguments");
  std::vector<Node*> earlier(count);
  std::ranges::transform(std::span(dependencies, count), earlier.begin(), node_of);
  const Work work =
      grid_launch(named_kernels().at(code), {{blocks.x, blocks.y, blocks.z}, threads.x}, arguments);
  return call(__func__, [&] {
    *node = reinterpret_cast<cudaGraphNode_t>(Handles<Graph>::get(graph).add(work, earlier));
  });
}
cudaError_t cudaGraphAddDependencies(cudaGraph_t graph, const cudaGraphNode_t* from,
                                     const cudaGraphNode_t* to,
                                     EDGE_DATA(const cudaGraphEdgeData) size_t count) {
  return call(__func__, [&] {
    for (size_t i = 0; i < count; ++i)
      Handles<Graph>::get(graph).connect(node_of(from[i]), node_of(to[i]));
  });
}
cudaError_t cudaGraphDestroyNode(cudaGraphNode_t node) {
  return call(__func__, [&] { Handles<Graph>::get(node_of(node)->graph).remove(node_of(node)); });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return call(__func__, [&] {
    Handles<ExecutableGraph>::create(executable, ExecutableGraph(Handles<Graph>::get(graph)));
  });
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return call(__func__, [&] { Handles<ExecutableGraph>::destroy(executable); });
}
cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
  return call(__func__, [&] {
    Handles<ExecutableGraph>::get(executable);
    uncaptured(stream);
  });
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return call(__func__, [&] {
    ++counts().graph_launches;
    Handles<ExecutableGraph>::get(executable).launch(uncaptured(stream));
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace isotrain::stand_in
