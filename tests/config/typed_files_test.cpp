#include <gtest/gtest.h>

#include "compiler/schedule.h"
#include "compiler/strategy.h"
#include "config/cli/option.h"
#include "config/layout.h"
#include "models/hugging_face.h"
#include "tests/harness/clusters.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"

namespace isotrain {
namespace {

/// The same text as editors on other systems save it.
std::vector<std::string> as_saved(const std::string& text) {
  return {"\xEF\xBB\xBF" + text, replace_all(text, "\n", "\r\n"), replace_all(text, "\n", "\r"),
          " \n" + replace_all(text, "\n", " \t\n\n  "), std::string(trim(text))};
}

class TypedFiles : public testing::Test {
 protected:
  std::string job(const std::string& text) const {
    Job parsed = job_from("--config " + folder_.write("job.toml", text));
    return to_json(job_options(parsed));
  }
  std::string cluster(const std::string& text) const {
    return to_toml(load_cluster(folder_.write("cluster.toml", text)));
  }
  std::string schedule(const std::string& text) const {
    return to_csv(read_schedule(parse_layout("pp=2,schedule=" + folder_.write("order.csv", text))));
  }
  ModelSpec model(const std::string& text) const {
    return find_model(folder_.write("config.json", text));
  }

  TempFolder folder_;
};

TEST_F(TypedFiles, AJobIsTheSameHoweverItIsSaved) {
  const std::string clean =
      "model = 'resnet8'\nopt = 'adamw'\nlr = 0.001\nsteps = 1000\nbetas = [0.8, 0.9]\n"
      "augment = 'crop-flip'\nno-shuffle = true\n";
  for (const std::string& text : as_saved(clean)) EXPECT_EQ(job(text), job(clean)) << text;
  EXPECT_EQ(job("Model = ' resnet8 '\nopt = 'AdamW'  # why not\nlr = 1e-3\nsteps = 1e3\n"
                "betas = '(0.8, 0.9)'\naugment = 'CROP_FLIP'\nno_shuffle = 'True'"),
            job(clean));
}

TEST_F(TypedFiles, AClusterAndAStrategyAreTheSameHoweverTheyAreSaved) {
  const std::string machine = read_text(fixture("format1/machine.toml"));
  for (const std::string& text : as_saved(machine)) EXPECT_EQ(cluster(text), cluster(machine));

  const ResolvedJob work = synthetic("--model resnet8");
  std::vector<std::string> texts =
      as_saved("layout = 'tp=2,mem-cap=8G'\n[blocks]\nstem = 'grains, recompute'\n");
  texts.emplace_back("TP = 2.0\nmem_cap = '8 GiB'\nblocks.stem = ['Recompute', 'GRAINS']");
  for (const std::string& text : texts) {
    EXPECT_EQ(to_string(read_strategy(folder_.write("s.toml", text), *work.network)),
              "tp=2,recompute=0,split-grains=0,mem-cap=8589934592");
  }
}

TEST_F(TypedFiles, AScheduleIsTheSameHoweverItIsSaved) {
  const std::string clean = "0F0,0B0\n1F0,1B0\n";
  std::vector<std::string> texts = as_saved(clean);
  texts.insert(texts.end(), {"sep=;\n0F0;0B0\n1F0;1B0", "# two stages\n0F0 0B0 # first\n1F0 1B0",
                             "\"0F0\",\"0B0\"\n\"\",\"\"\n\"1F0\",\"1B0\""});
  for (const std::string& text : texts) EXPECT_EQ(schedule(text), clean) << text;
}

TEST_F(TypedFiles, AModelIsTheSameHoweverItIsSavedAndIsExportedClean) {
  const std::string clean = read_text(fixture("format1/config.json"));
  std::vector<std::string> texts = as_saved(clean);
  texts.emplace_back(R"(// the smallest
    {"model_type": " ResNet ", "layer_type": "BASIC", "num_channels": 1.0, /* grey */
     "embedding_size": 4e0, "hidden_sizes": [4.0], "depths": [1]})");
  for (const std::string& text : texts) {
    EXPECT_EQ(model(text).architecture->describe(), "resnet basic stem=4/7x7 widths=4 depths=1");
    EXPECT_EQ(model(text).config, model(clean).config);
  }
}

TEST_F(TypedFiles, ThatCannotBeReadNameTheCause) {
  EXPECT_TRUE(throws([&] { job("\nmem-cap = 8G"); }, {"job.toml:2: `mem-cap = 8G`", "quotes"}));
  EXPECT_TRUE(throws([&] { job("nesterov = True"); }, {"lower case"}));
  EXPECT_TRUE(throws([&] { job(R"(data = "C:\data")"); }, {"single quotes"}));
  EXPECT_TRUE(throws(
      [&] {
        schedule(
            {"\xFF\xFE"
             "0\0F\0",
             6});
      },
      {"order.csv", "UTF-16"}));
  EXPECT_TRUE(throws([&] { model("{\"a\": 1,\n}"); }, {"config.json", "line 2"}));
  EXPECT_TRUE(throws([&] { model(R"({"model_type": "vit", "hidden_size": 7.5})"); }, {"whole"}));
}

TEST(TypedValues, MayBeSpelledInSeveralWays) {
  for (const std::string steps : {"1000", "+1000", "1e3", "1E+3", "1000.0"})
    EXPECT_EQ(job_from("--steps " + steps).steps, 1000) << steps;
  for (const std::string steps : {"1.000", "1,000", "1.5", "15e-1", "1e30", "+-1", "nane"})
    EXPECT_TRUE(throws([&] { job_from("--steps " + steps); }, {"whole number"})) << steps;
  EXPECT_EQ(job_from("--seed 9007199254740993").seed, 9007199254740993);
  EXPECT_EQ(job_from("--betas [0.5,+0.25]").betas, (std::vector{0.5, 0.25}));
  EXPECT_EQ(to_string(parse_layout("pp=3,cuts=[1, 2],mem-cap=1Ki,")), "pp=3,cuts=1,2,mem-cap=1024");
  EXPECT_EQ(to_string(parse_layout("pp=2,schedule=run[1].csv")), "pp=2,schedule=run[1].csv");
}

TEST(UnknownNames, GetTheNearestKnownOne) {
  const TempFolder folder;
  const auto suggests = [](const std::function<void()>& work, const std::string& name) {
    return throws(work, {"(did you mean " + name + "?)"});
  };
  for (const auto& [flags, name] : std::vector<std::pair<std::string, std::string>>{
           {"--batchsize=3", "--batch-size"},
           {"--weight_decay 0", "--weight-decay"},
           {"--optimizer adam", "--opt"},
           {"-lr 1", "--lr"},
           {"--cofnig a", "--config"},
           {"--opt adamww", "adamw"},
           {"--sched cos", "cosine"},
           {"--config " + folder.write("a.toml", "momentom = 0.9"), "momentum"},
           {"--config " + folder.write("b.toml", "[train]\nmomentom = 1"), "momentum"},
           {"--model resnet19", "resnet18"},
           {"--model resnet-50", "resnet50"},
           {"--model vit_base", "vit_base_patch16_224"},
           {"--model vit-tiny-patch4-32", "vit_tiny_patch4_32"},
           {"--model resnet8 --data fashion_mnist", "fashion-mnist"},
           {"--model " + folder.write("a.json", R"({"model_type": "resnte"})"), "resnet"},
           {"--model " + folder.write("b.json", R"({"model_type": "vit", "hiden_size": 24})"),
            "hidden_size"}}) {
    EXPECT_TRUE(suggests([typed = flags] { synthetic(typed); }, name)) << flags;
  }
  EXPECT_TRUE(suggests([] { parse_layout("microbatch=2"); }, "microbatches"));
  EXPECT_TRUE(suggests([] { parse_layout("schedule=zerobubble"); }, "zero-bubble"));
  EXPECT_TRUE(suggests([] { load_cluster("h100"); }, "dgx-h100"));
  EXPECT_TRUE(suggests([] { load_cluster("cpu", {"gbit_per_nic=1"}); }, "network.gbit_per_nic"));

  const ResolvedJob work = synthetic("--model resnet8");
  const auto strategy = [&](const char* text) {
    return [&, text] { read_strategy(folder.write("s.toml", text), *work.network); };
  };
  EXPECT_TRUE(suggests(strategy("zeor = 3"), "zero"));
  EXPECT_TRUE(suggests(strategy("blocks.stme = 'grains'"), "stem"));
  EXPECT_TRUE(suggests(strategy("blocks.stem = 'grain'"), "grains"));
}

TEST(UnknownNames, ThatAreNearNothingGetNoGuess) {
  Job job;
  for (const char* name : {"frobnicate", "x", ""})
    EXPECT_EQ(suggest_option(job_options(job), name), "") << name;
  const TempFolder folder;
  EXPECT_EQ(find_model(folder.write("c.json", R"({"model_type": "vit", "_num_labels": 5})"))
                .usual_classes,
            2);
}

}  // namespace
}  // namespace isotrain
