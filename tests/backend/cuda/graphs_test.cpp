#include "tests/stand_in/graphs.h"

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "backend/cuda/small_memsets.h"
#include "tests/stand_in/rules.h"

namespace isotrain {
namespace {

class GraphDeathTest : public testing::Test {
 protected:
  static constexpr size_t kLength = 8192;

  GraphDeathTest() {
    cudaMalloc(reinterpret_cast<void**>(&device_), kLength);
    cudaMallocHost(reinterpret_cast<void**>(&pinned_), 2 * kLength);
    for (cudaStream_t* stream : {&main_, &side_})
      cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event_, cudaEventDisableTiming);
    cudaStreamBeginCapture(main_, cudaStreamCaptureModeRelaxed);
  }

  void order(cudaStream_t earlier, cudaStream_t later) const {
    cudaEventRecord(event_, earlier);
    cudaStreamWaitEvent(later, event_, 0);
  }

  void launch(cudaGraph_t graph) const {
    cudaGraphExec_t executable = nullptr;
    cudaGraphInstantiateWithFlags(&executable, graph, 0);
    cudaGraphLaunch(executable, main_);
    cudaStreamSynchronize(main_);
  }

  static std::vector<stand_in::Node*> nodes_of(cudaGraph_t graph) {
    return stand_in::Handles<stand_in::Graph>::get(graph).nodes;
  }

  char* device_ = nullptr;
  char* pinned_ = nullptr;
  cudaStream_t main_ = nullptr, side_ = nullptr;
  cudaEvent_t event_ = nullptr;
  cudaGraph_t graph_ = nullptr;
};

TEST_F(GraphDeathTest, SmallMemsetsBecomeKernelsWithTheSameEdges) {
  // A large one and one that sets ones stay. Then two small ones follow both, and each other.
  order(main_, side_);
  cudaMemsetAsync(device_, 1, 1000, side_);
  cudaMemsetAsync(device_ + 1000, 0, kLength - 1000, main_);
  cudaMemsetAsync(device_ + 1000, 1, 3000, main_);
  order(side_, main_);
  cudaMemsetAsync(device_ + 701, 0, 603, main_);
  cudaMemsetAsync(device_ + 2, 0, 1, main_);
  order(main_, side_);
  cudaMemcpyAsync(pinned_, device_, kLength, cudaMemcpyDefault, main_);
  cudaMemcpyAsync(pinned_ + kLength, device_, kLength, cudaMemcpyDefault, side_);
  order(side_, main_);
  cudaStreamEndCapture(main_, &graph_);

  cuda::replace_small_memsets(graph_);
  EXPECT_EQ(nodes_of(graph_).size(), 7U);
  EXPECT_EQ(std::ranges::count(nodes_of(graph_), cudaGraphNodeTypeMemset, &stand_in::Node::type),
            3);
  std::string expected(kLength, 0);
  expected.replace(0, 4000, 4000, 1).replace(701, 603, 603, 0)[2] = 0;
  for (int round = 0; round < 30; ++round) {
    cudaMemsetAsync(device_, 9, kLength, main_);
    launch(graph_);
    ASSERT_TRUE(std::string(pinned_, 2 * kLength) == expected + expected) << round;
  }
}

TEST_F(GraphDeathTest, OnlyEdgesOrderTheNodes) {
  cudaMemsetAsync(device_, 1, 1, main_);
  cudaMemsetAsync(device_ + 1, 1, 1, main_);
  cudaMemcpyAsync(pinned_, device_, 1, cudaMemcpyDefault, main_);
  cudaStreamEndCapture(main_, &graph_);
  const auto stale_rounds = [&] {
    int stale = 0;
    for (int round = 0; round < 30; ++round) {
      cudaMemsetAsync(device_, 9, 1, main_);
      launch(graph_);
      stale += pinned_[0] == 9 ? 1 : 0;
    }
    return stale;
  };
  EXPECT_EQ(stale_rounds(), 0);
  cudaGraphDestroyNode(reinterpret_cast<cudaGraphNode_t>(nodes_of(graph_)[1]));
  EXPECT_GT(stale_rounds(), 0);
}

TEST_F(GraphDeathTest, EnforcesTheRulesOfEdges) {
  cudaMemsetAsync(device_, 1, 1, main_);
  order(main_, side_);
  cudaMemsetAsync(device_, 2, 1, side_);
  EXPECT_DEATH(cudaStreamEndCapture(main_, &graph_), "is joined");
  EXPECT_DEATH(cudaStreamEndCapture(side_, &graph_), "where it has begun");
  order(side_, main_);
  cudaStreamEndCapture(main_, &graph_);
  const stand_in::Graph& graph = stand_in::Handles<stand_in::Graph>::get(graph_);
  EXPECT_DEATH(graph.connect(graph.nodes[0], graph.nodes[1]), "twice");
  EXPECT_DEATH((graph.connect(graph.nodes[1], graph.nodes[0]), launch(graph_)), "cycle");
}

}  // namespace
}  // namespace isotrain
