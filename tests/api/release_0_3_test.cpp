// What release 0.3.0 has stored.

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "config/cli/json_text.h"
#include "isotrain/isotrain.h"
#include "tests/harness/binaries.h"
#include "tests/harness/every_layer.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"

namespace isotrain {

namespace {

/// The digest after the second step, from a checkpoint after the first.
uint64_t resumed_digest(const ModelDefinition& model, const std::string& checkpoint,
                        const char* layout = "dp=2,tp=2") {
  Session session(model, {"--batch-size 4 --grain 2", layout, "cpu"});
  session.load_checkpoint(fixture("release_0_3/" + checkpoint));
  std::vector<float> inputs(4UL * model.input.height * model.input.width * model.input.channels);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = static_cast<float>(i * 37 % 11) / 4 - 1;
  return session.step(inputs, std::vector{0, 1, 2, 3}).digest;
}

TEST(Release03, SessionsGoOnWithTheBitsThatTheyHadThere) {
  EXPECT_EQ(resumed_digest(kEverything, "net.h5"), 0x47e8b24e852a35c9U);
  EXPECT_EQ(resumed_digest(ModelFile::open(fixture("model_file")).definition(), "every_op.h5"),
            0x5152b641455706d6U);
  EXPECT_EQ(resumed_digest(ModelFile::open(fixture("release_0_3/gated")).definition(), "gated.h5"),
            0xe07c6d3f89131e28U);
}

TEST(Release03, AModuleThatIsNowSplitOtherwiseGoesOnAsItBegan) {
  nlohmann::json imported = json_of(read_text(fixture("release_0_3/gated/isotrain_model.json")));
  imported["format_version"] = 2;
  for (nlohmann::json& layer : imported["layers"]) {
    layer.erase("block");
    layer.erase("split");
  }
  EXPECT_EQ(resumed_digest(ModelFile(json_text(imported)).definition(), "gated.h5"),
            0xe07c6d3f89131e28U);
  imported["layers"][2]["op"] = "tanh";
  EXPECT_TRUE(
      throws([&] { resumed_digest(ModelFile(json_text(imported)).definition(), "gated.h5"); },
             {"another job"}));
}

TEST_F(Binaries, ACalibrationAndASweepOfRelease03StillApply) {
  EXPECT_TRUE(gives("iso-sim --batch-size 8 --grain 4 --model " + fixture("model_file") +
                        " --cluster " + fixture("release_0_3/machine.toml"),
                    0, {"% measured"}));
  EXPECT_TRUE(
      gives("iso-report " + fixture("release_0_3/sweep.json") + " --out " + folder_ / "page.html",
            0, {}));
}

}  // namespace

}  // namespace isotrain
