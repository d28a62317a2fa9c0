#include <gtest/gtest.h>
#include <isotrain/isotrain.h>
#include <nlohmann/json.hpp>

#include "config/cli/json_text.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"

namespace isotrain {
namespace {

ModelDefinition perceptron(int width) {
  return {{28, 28, 1}, Loss::CrossEntropy, [width](Net& net, Activation x) {
            x = net.linear("in", net.flatten(net.block("in", x)), width);
            for (const std::string block : {"first", "second", "third"}) {
              x = net.linear(block + ".up", net.block(block, x), 4 * width,
                             {.split = true, .gelu = true});
              x = net.linear(block + ".down", x, width);
            }
            return net.linear("head", x, 10);
          }};
}

TEST(Tools, SimulateANetAsItsSessionIsPlanned) {
  const TempFolder folder;
  Session session(perceptron(32), {"--batch-size 8 --grain 2 --opt adam", "pp=2", "cpu"});
  session.write_log(folder / "log.h5");
  const auto planned =
      std::get<std::vector<int64_t>>(tools::read_log(folder.path()).memory.at("planned_bytes"));
  const tools::Forecast forecast = tools::simulate(
      perceptron(32), {"--batch-size=8", "--grain=2", "--opt=adam", "--pp=2", "--cluster=cpu"});
  const nlohmann::json stages = json_of(forecast.json)["stages"];
  ASSERT_EQ(stages.size(), planned.size());
  for (size_t stage = 0; stage < planned.size(); ++stage) {
    const nlohmann::json& bytes = stages[stage];
    EXPECT_EQ(bytes.at("peak_bytes").get<int64_t>() - bytes.at("overhead_bytes").get<int64_t>(),
              planned[stage]);
  }
  EXPECT_TRUE(throws([] { tools::simulate(perceptron(32), {"--cluster=cpu", "--data=photos"}); },
                     {"--data does not apply"}));
}

TEST(Tools, SearchALayoutInWhichANetFits) {
  tools::Flags flags{"--batch-size=256", "--opt=adam", "--cluster=dgx-h100", "--nodes=1"};
  const ModelDefinition large = perceptron(20480);
  EXPECT_FALSE(tools::simulate(large, flags).fits);
  flags.emplace_back("--search");
  const tools::Forecast best = tools::simulate(large, flags);
  EXPECT_TRUE(best.fits);
  flags.back() = "--layout=" + best.layout;
  EXPECT_EQ(tools::simulate(large, flags).step_seconds, best.step_seconds);

  std::stop_source stop;  // NOLINT(misc-const-correctness)
  stop.request_stop();
  EXPECT_TRUE(
      throws<Stopped>([&] { tools::simulate(large, flags, stop.get_token()); }, {"stopped"}));
}

TEST(Tools, ASessionGoesOnFromACheckpointInAnotherLayout) {
  const TempFolder folder;
  DataLoader loader({"--data=fashion-mnist-sample", "--batch-size=8", "--augment=crop-flip"});
  const std::string job =
      "--batch-size 8 --grain 2 --opt adamw --model-ema-decay 0.5 --precision fp16";
  const auto train = [&](Session& session, int64_t until) {
    while (session.steps() < until) {
      const LabelledBatch batch = loader.training_batch(session.steps());
      session.step(batch.inputs, batch.labels);
    }
  };
  Session whole(perceptron(16), {job, "dp=1", "cpu"});
  train(whole, 2);
  whole.save_checkpoint(folder / "saved.h5");
  train(whole, 4);
  Session resumed(perceptron(16), {job + " --zero 3", "dp=2,tp=2,pp=2", "cpu"});
  resumed.load_checkpoint(folder / "saved.h5");
  EXPECT_TRUE(throws([&] { resumed.gradient("in.bias"); }, {"no gradient"}));
  train(resumed, 4);
  EXPECT_EQ(resumed.state(), whole.state());
  EXPECT_NE(whole.state().averages.at("in.bias"), whole.state().weights.at("in.bias"));
  whole.write_log(folder / "whole.h5");
  resumed.write_log(folder / "resumed.h5");
  EXPECT_TRUE(tools::check({folder / "whole.h5", folder / "resumed.h5"}).identical);
  EXPECT_TRUE(throws([&] { Session(perceptron(24), {job}).load_checkpoint(folder / "saved.h5"); },
                     {"another job"}));
}

}  // namespace
}  // namespace isotrain
