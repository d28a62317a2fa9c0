#include <gtest/gtest.h>
#include <isotrain/isotrain.h>

#include <cmath>

#include "api/definition.h"
#include "base/text.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"

namespace isotrain {
namespace {

std::string with_own_loss() { return read_text(fixture("own_loss/isotrain_model.json")); }

/// The losses of three steps, and then the outputs.
std::vector<double> three_steps(const Settings& settings) {
  const std::vector<float> inputs{0, 4098, 2050, 1, 0.5, -1, 7, 7, 3000, 0.25, 2, 1};
  const std::vector<float> targets{4098, -1, 5, 2047, 2048, 0};
  Session session(ModelFile(with_own_loss()).definition(Loss::Custom), settings);
  std::vector<double> found;
  for (const double rate : {0.5, 0.0, 0.1}) {
    session.set_learning_rate(rate);
    found.push_back(session.step(inputs, targets).loss);
  }
  const std::vector<float> outputs = session.predict(inputs);
  found.insert(found.end(), outputs.begin(), outputs.end());
  return found;
}

TEST(OwnLoss, GivesTheSameBitsInEveryLayoutAndTheSameValuesInAnySlices) {
  const std::string job = "--batch-size 2 --grain 1 --max-tp ";
  const std::vector<double> split = three_steps({job + "4"});
  EXPECT_LT(split[1], split[0]);
  EXPECT_EQ(split[2], split[1]);
  EXPECT_EQ(three_steps({job + "4", "dp=2,tp=4,pp=2,zero=3"}), split);
  const std::vector<double> whole = three_steps({job + "1"});
  ASSERT_EQ(whole.size(), 3 + 2 * 3 * 4099);
  for (size_t i = 0; i < whole.size(); ++i) ASSERT_NEAR(split[i], whole[i], 1e-4) << i;
}

TEST(OwnLoss, NeverHasAllClassesInOneTile) {
  const Network network =
      network_maker(ModelFile(with_own_loss()).definition(Loss::Custom))({.max_tp = 2});
  for (const Graph* graph : {&network.training, &network.evaluation}) {
    for (const Value& value : graph->values) {
      if (!value.per_sample) continue;
      EXPECT_LT(value.tiles[0].c, 4099);
    }
  }
}

TEST(OwnLoss, NamesWhatIsWrong) {
  const auto refused = [](const char* from, const char* to, std::string_view part) {
    return throws([&] { ModelFile(replace_all(with_own_loss(), from, to)); }, {part});
  };
  EXPECT_TRUE(refused(R"("format_version":2)", R"("format_version":1)", "format_version is 2"));
  EXPECT_TRUE(refused(R"("input":[3],)", R"("input":[4],)", "the first of the inputs"));
  EXPECT_TRUE(refused(R"("number":1)", R"("number":2)", "no input 2"));
  EXPECT_TRUE(refused(R"("op":"input","number":1)", R"("op":"target")", "only the loss"));
  EXPECT_TRUE(refused(R"("op":"sum","axis":-2)", R"("op":"abs")", "3x1 numbers for each sample"));
  EXPECT_TRUE(
      refused(R"({"shape":[3,1],"type")", R"({"shape":[3],"type")", "one in fp32 for each row"));
  EXPECT_TRUE(refused(R"({"shape":[3,1]})", R"({"shape":[65536,65536]})", "2^30"));
  std::string many = R"({"shape":[3,1]})";
  for (int i = 0; i < 15; ++i) many += R"(,{"shape":[]})";
  EXPECT_TRUE(refused(R"({"shape":[3,1]})", many.c_str(), "up to 16"));
}

}  // namespace
}  // namespace isotrain
