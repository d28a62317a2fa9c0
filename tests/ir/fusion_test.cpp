#include <gtest/gtest.h>

#include "ir/builder.h"
#include "ir/map_fusion.h"
#include "ir/ops/add.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/bias.h"
#include "ir/ops/gelu.h"
#include "ir/primitives/map.h"

namespace isotrain {
namespace {

using Names = std::vector<std::string>;

/// The forward ops of a model of one block, without the loss.
Names ops_of(const Model& layers) {
  const auto model = [&](Builder& b, ValueId x) { return layers(b, b.begin_block("all", x)); };
  const Network network = build_network(model, {1, 4, 4, 8}, {}, Loss::Sum);
  Names names;
  for (const Node& node : network.training.blocks[0].forward) names.push_back(node.op->describe());
  names.pop_back();
  return names;
}

TEST(Fusion, JoinsAChainWhoseValuesHaveOneReader) {
  EXPECT_EQ(ops_of([](Builder& b, ValueId x) { return relu(b, add(b, x, batch_norm(b, "n", x))); }),
            Names{"batch_norm relu"});
  EXPECT_EQ(ops_of([](Builder& b, ValueId x) { return gelu(b, bias(b, "b", x)); }),
            Names{"bias_gelu"});
}

TEST(Fusion, KeepsAValueThatIsReadTwice) {
  EXPECT_EQ(ops_of([](Builder& b, ValueId x) {
              x = batch_norm(b, "n", x);
              return add(b, relu(b, x), x);
            }),
            (Names{"batch_norm", "relu", "add"}));
}

TEST(Fusion, NeverMovesAResidualBeforeARelu) {
  EXPECT_EQ(ops_of([](Builder& b, ValueId x) { return add(b, relu(b, batch_norm(b, "n", x)), x); }),
            (Names{"batch_norm relu", "add"}));
}

TEST(Fusion, LeavesOtherPrimitivesAsTheyAre) {
  EXPECT_EQ(ops_of([](Builder& b, ValueId x) { return add(b, layer_scale(b, "s", x, 1), x); }),
            (Names{"multiply by channel", "add"}));
}

/// The forward nodes of a model of one block once its maps are fused, without the loss.
std::vector<Node> fused_maps_of(const std::function<Symbol(Symbol)>& layers) {
  const auto model = [&](Builder& b, ValueId x) -> ValueId {
    return layers({b, bias(b, "b", b.begin_block("all", x))});
  };
  Graph graph = build_network(model, {1, 4, 4, 8}, {}, Loss::Sum).training;
  fuse_maps(graph);
  return {graph.blocks[0].forward.begin() + 1, graph.blocks[0].forward.end() - 1};
}

TEST(MapFusion, MakesOnePassOfAnyChainAndStoresOnlyWhatIsReadLater) {
  const std::vector<Node> nodes =
      fused_maps_of([](Symbol x) { return x + unary({UnaryOp::Tanh}, x * 2.0 + 1.0) * 0.5; });
  ASSERT_EQ(nodes.size(), 1U);
  EXPECT_EQ(nodes[0].inputs.size(), 1U);
  EXPECT_EQ(nodes[0].outputs.size(), 2U);  // the tangent's gradient reads its argument
}

TEST(MapFusion, CutsAChainThatNoKernelTakes) {
  const std::vector<Node> nodes = fused_maps_of([](Symbol x) {
    for (int i = 0; i < 2 * kMostMapSteps; ++i) x = unary({UnaryOp::Affine, 0.5F, 1}, x);
    return x;
  });
  EXPECT_EQ(nodes.size(), 2U);
}

}  // namespace
}  // namespace isotrain
