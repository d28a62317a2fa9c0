#pragma once

#include <cuda_runtime_api.h>

#include "tests/stand_in/streams.h"

// A graph orders its nodes by their edges alone, whichever streams have captured them.

namespace isotrain::stand_in {

struct Graph;

struct Node {
  static constexpr const char* kName = "a graph's node";

  Work work;
  const Graph* graph = nullptr;
  cudaGraphNodeType type = cudaGraphNodeTypeKernel;  ///< only memsets are told from the rest
  cudaMemsetParams memset = {};
  std::vector<Node*> dependencies = {}, dependents = {};
};

/// It owns the handles of its nodes.
struct Graph {
  static constexpr const char* kName = "a graph";

  std::vector<Node*> nodes;

  Node* add(Work work, const std::vector<Node*>& dependencies);
  void connect(Node* from, Node* to) const;
  void remove(Node* node);

  /// `ends` and all that they depend on, each after its own dependencies.
  static std::vector<Node*> in_order(const std::vector<Node*>& ends);
};

struct Capture {
  Graph* graph;
  std::vector<Stream*> streams;  ///< that on which it began, and those that have joined it
};

/// Each chain of nodes runs as a stream of its own.
class ExecutableGraph {
 public:
  static constexpr const char* kName = "an executable graph";

  explicit ExecutableGraph(const Graph& graph);
  void launch(Stream& stream) const;

 private:
  struct Step {
    Work work;
    size_t chain;
    std::vector<size_t> awaited;  ///< the steps of other chains
  };

  std::vector<Step> steps_;
  size_t chains_ = 0;
};

}  // namespace isotrain::stand_in
