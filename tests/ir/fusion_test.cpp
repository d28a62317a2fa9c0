#include <gtest/gtest.h>

#include "ir/builder.h"
#include "ir/ops/add.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/bias.h"
#include "ir/ops/gelu.h"
#include "ir/ops/multiply.h"
#include "ir/ops/relu.h"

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

}  // namespace
}  // namespace isotrain
