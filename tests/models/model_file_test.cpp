#include <gtest/gtest.h>
#include <isotrain/isotrain.h>
#include <nlohmann/json.hpp>

#include "api/definition.h"
#include "base/pattern.h"
#include "base/text.h"
#include "config/cli/json_text.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"

namespace isotrain {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::string>;

std::string every_op() { return read_text(fixture("model_file/isotrain_model.json")); }

Names with_key(const ModelFile& file, const char* key) {
  Names found;
  const Json layers = json_of(file.text())["layers"];
  for (const Json& layer : layers) {
    if (layer.value(key, Json(false)) != false)
      found.push_back(layer[key].is_string() ? layer[key] : layer["name"]);
  }
  return found;
}

TEST(ModelFiles, GetTheirBlocksAndPairsFound) {
  const ModelFile file(every_op());
  EXPECT_EQ(with_key(file, "block"), (Names{"stem", "gate", "packed", "apart", "mlp", "head"}));
  EXPECT_EQ(with_key(file, "split"),
            (Names{"stem", "gate.down", "packed.qkv", "apart.q", "apart.k", "apart.v", "mlp.up"}));
  EXPECT_EQ(ModelFile(file.text()).text(), file.text());
}

TEST(ModelFiles, KeepTheBlocksAndSplitsThatTheyHave) {
  std::string text = replace_all(every_op(), R"("name":"mlp.up",)",
                                 R"("name":"mlp.up","block":"late","split":false,)");
  text = replace_all(text, R"("name":"stem.act",)", R"("name":"stem.act","block":"early",)");
  const ModelFile file(text);
  EXPECT_EQ(with_key(file, "block"), (Names{"stem", "early", "late"}));
  EXPECT_EQ(std::ranges::count(with_key(file, "split"), "mlp.up"), 0);
}

TEST(ModelFiles, AreReadAsEditorsSaveThem) {
  const TempFolder folder;
  const std::string typed =
      "\xEF\xBB\xBF// mine\r\n" +
      replace_all(replace_all(every_op(), "\n", "\r\n"), R"("relu"})", R"("ReLU"})");
  const ModelFile file = ModelFile::open(
      folder.write("my model.json", replace_all(typed, R"("outputs":40)", R"("outputs":40.0)")));
  EXPECT_EQ(Session(file.definition(), {}).state(),
            Session(ModelFile(every_op()).definition(), {}).state());
}

TEST(ModelFiles, NameWhatIsWrong) {
  const auto refused = [](const char* from, const char* to,
                          std::initializer_list<std::string_view> parts) {
    return throws([&] { ModelFile(replace_all(every_op(), from, to)); }, parts);
  };
  EXPECT_TRUE(refused(R"("format_version":1)", R"("format_version":3)", {"format 3", "upgrade"}));
  EXPECT_TRUE(refused(R"("op":"hardswish")", R"("op":"hardswich")",
                      {"layer stem.act", "did you mean hardswish"}));
  EXPECT_TRUE(refused(R"("slope")", R"("negative_slope")",
                      {"layer gate.act", "negative_slope is not a known key"}));
  EXPECT_TRUE(refused(R"(["tokens",)", R"(["mlp",)", {"layer packed", "earlier layers"}));
  EXPECT_TRUE(
      refused(R"(["apart","mlp.drop"])", R"(["apart","apart"])", {"nothing reads mlp.drop"}));
  EXPECT_TRUE(refused(R"("name":"relu")", R"("name":"row")", {"nothing else has"}));
  EXPECT_TRUE(refused("[5,16]", "[8,16]", {"layer some", "overlap"}));
  EXPECT_TRUE(refused(R"("offset":2)", R"("offset":6)", {"layer some", "element 113 of 112"}));
  EXPECT_TRUE(
      refused(R"("head_width":4)", R"("head_width":5)", {"layer packed.heads", "heads of 5"}));
  EXPECT_TRUE(refused(R"("name":"apart.k",)", R"("name":"apart.k","block":"b",)",
                      {"cannot start at apart.k"}));
  EXPECT_TRUE(refused(R"(["stem.bias"])", R"(["stem.bais"])", {"frozen weight stem.bais"}));
  EXPECT_TRUE(refused("[3,9,10]", "[3,90000,100000]", {"input", "2^30"}));
}

TEST(ModelFiles, AreSavedWithTheirWeightsAndTrainedWithAnotherHead) {
  const TempFolder folder;
  const Session first(ModelFile(every_op()).definition(), {"--seed 7"});
  const ModelFile file(every_op(), [&](const std::string& name) { return first.weight(name); });
  file.save(folder / "start");
  EXPECT_TRUE(throws([&] { file.save(folder / "start"); }, {"exists"}));
  EXPECT_EQ(Session(ModelFile::open(folder / "start").definition(), {}).state(), first.state());

  const auto train = [&](const std::string& model, Names flags) {
    flags.insert(flags.end(), {"--model=" + folder / model, "--data=synthetic", "--batch-size=4",
                               "--device=cpu"});
    return tools::train(flags);
  };
  const tools::RunLog trained =
      train("start", {"--steps=2", "--num-classes=3", "--mean=0.3", "--export=" + folder / "end"});
  EXPECT_EQ(train("end", {"--steps=0"}).eval.at("loss"), trained.eval.at("loss"));
  EXPECT_TRUE(throws([&] { train("end", {"--image-size=12"}); }, {"takes images of 9x10x3"}));
  EXPECT_TRUE(throws([&] { train("end", {"--dropout=0.1"}); }, {"its own rates"}));
}

std::string composites() { return read_text(fixture("composites/isotrain_model.json")); }

/// Of each kind, in the forward and in the backward pass of one block.
std::array<int64_t, 2> nodes_in(const Network& network, const std::string& name, NodeKind kind) {
  const Block& block = *std::ranges::find(network.training.blocks, name, &Block::name);
  return {std::ranges::count(block.forward, kind, &Node::kind),
          std::ranges::count(block.backward, kind, &Node::kind)};
}

TEST(ModelFiles, AreSplitWhereMegatronWouldSplitThem) {
  const ModelFile file(composites());
  EXPECT_EQ(with_key(file, "split"), (Names{"decoder.q", "decoder.k", "decoder.v", "gated.gate",
                                            "gated.up", "biased.qkv", "packed.up"}));
  EXPECT_EQ(ModelFile(file.text()).text(), file.text());
  for (const int slices : {2, 4}) {
    const Network network = network_maker(file.definition())({.max_tp = slices});
    for (const char* block : {"decoder", "gated", "packed"}) {
      EXPECT_EQ(nodes_in(network, block, NodeKind::AllReduce), (std::array<int64_t, 2>{1, 1}))
          << block;
      EXPECT_EQ(nodes_in(network, block, NodeKind::AllGather), (std::array<int64_t, 2>{})) << block;
    }
    EXPECT_EQ(nodes_in(network, "biased", NodeKind::AllGather)[0], 0);
  }
}

TEST(ModelFiles, DoNotTrainWithoutTheirConstants) {
  const std::string text = Pattern(R"("full","shape":\[24\],"value":0)")
                               .replace(composites(), R"("constant","shape":[24])");
  EXPECT_TRUE(throws([&] { Session(ModelFile(text).definition(), {"--batch-size 3"}); },
                     {"zeros.weight is a table", "model.safetensors"}));
}

TEST(ModelFiles, ComputeTheSameInAnyNumberOfSlices) {
  const auto gradients = [](int slices) {
    Session session(ModelFile(composites()).definition(),
                    {fmt::format("--batch-size 3 --max-tp {}", slices)});
    std::vector<float> images(3 * 270);
    for (size_t i = 0; i < images.size(); ++i) images[i] = static_cast<float>(i * 37 % 11) / 4 - 1;
    session.step(images, std::vector{0, 1, 2});
    std::map<std::string, std::vector<float>> all;
    for (const std::string& name : session.names()) {
      if (!std::set<std::string>{"stem.mean", "stem.variance"}.contains(name))
        all[name] = session.gradient(name);
    }
    return all;
  };
  const auto whole = gradients(1);
  for (const int slices : {2, 4, 8}) {
    for (const auto& [name, gradient] : gradients(slices)) {
      const float largest = std::ranges::max(whole.at(name));
      ASSERT_GT(largest, 0) << name;
      for (size_t i = 0; i < gradient.size(); ++i)
        ASSERT_NEAR(gradient[i], whole.at(name)[i], 1e-4 * largest) << name << " in " << slices;
    }
  }
}

TEST(ModelFiles, AreCutWhereSeveralValuesPass) {
  const auto blocks = [](int version, const std::string& layers) {
    const std::string text = fmt::format(
        R"({{"format": "isotrain-model", "format_version": {}, "input": [8], "layers": [{}]}})",
        version, layers);
    return with_key(ModelFile(text), "block").size();
  };
  std::string skipped = R"({"name": "0", "op": "linear", "outputs": 8, "split": false})";
  std::string braided = skipped + R"(, {"name": "1", "op": "tanh"})";
  for (int i = 1; i < 30; ++i) {
    skipped +=
        fmt::format(R"(, {{"name": "{}", "op": "linear", "outputs": 8, "split": false}})", i);
    braided += fmt::format(R"(, {{"name": "of {0}", "op": "linear", "outputs": 8, "split": false}},
        {{"name": "{0}", "op": "add", "inputs": ["of {0}", "{1}"]}})",
                           i + 1, i - 1);
  }
  skipped += R"(, {"name": "sum", "op": "add", "inputs": ["input", "29"]})";
  EXPECT_EQ(blocks(1, skipped), 1U);
  EXPECT_EQ(blocks(2, skipped), 30U);
  EXPECT_EQ(blocks(1, braided), 2U);
  EXPECT_EQ(blocks(2, braided), 4U);  // the first layer, and three of up to 12
}

}  // namespace
}  // namespace isotrain
