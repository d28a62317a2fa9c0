#include <nlohmann/json.hpp>

#include "base/duration.h"
#include "config/cli/json_text.h"
#include "tests/harness/binaries.h"

namespace isotrain {

namespace {

/// What a planner must not be left to overlook.
class Forecasts : public Binaries {
 protected:
  nlohmann::json answer_to(const std::string& line) const {
    const std::string output = run(line + " --json").output;
    return json_of(output.substr(std::min(output.find("[\n"), output.find("{\n"))));
  }

  std::string page_of(const std::string& name) const {
    EXPECT_TRUE(gives("iso-report " + folder_ / name + out("page.html"), 0, {}));
    return read_text(folder_ / "page.html");
  }

  /// "recommended" of each row, as digits.
  std::string marks(const std::string& goal) const {
    std::string all;
    for (const nlohmann::json& row :
         answer_to(job_ + "--precision bf16 --sweep nodes=1,2,4 " + goal))
      all += row.at("recommended") ? '1' : '0';
    return all;
  }

  std::string job_ =
      "iso-sim --model resnet50 --batch-size 1024 --data imagenet --epochs 90 --cluster dgx-a100 ";
};

TEST_F(Forecasts, IdleDevicesShowInEveryFormOfASweep) {
  const std::string sweep = job_ + "--sweep nodes=3,4,8 ";
  EXPECT_TRUE(gives(sweep + "--csv " + folder_ / "s.csv" + out("s"), 0,
                    {"50.0% (--grain 16)", "33.3%", "not validated", "bf16"}));
  const nlohmann::json rows = answer_to(sweep);
  EXPECT_NEAR(rows[0].at("idle_share"), 1.0 / 3, 1e-9);
  EXPECT_EQ(rows[1].at("idle_share"), 0);
  EXPECT_EQ(rows[2].at("idle_remedy"), "--grain 16");
  EXPECT_EQ(answer_to(job_ + "--nodes 8 --grain 16").at("idle_share"), 0);
  for (const std::string& text : {read_text(folder_ / "s.csv"), page_of("s")})
    EXPECT_TRUE(mentions(
        text, {"--grain 16", "get no grain", "own GPU kernels", "bf16", "resnet50", "fp32"}));
}

TEST_F(Forecasts, EpochsNeedTheSizeOfTheData) {
  EXPECT_TRUE(gives("iso-sim --model resnet50 --epochs 300 --cluster dgx-h100", kExitBadInput,
                    {"--train-samples", "imagenet"}));
  EXPECT_TRUE(gives(job_, 0, {"for 1281167 images"}));
}

TEST_F(Forecasts, Fp32ComesWithThePriceInBf16) {
  EXPECT_TRUE(gives(job_ + "--nodes 1", 0, {"--precision bf16 would take"}));
  EXPECT_EQ(answer_to(job_ + "--nodes 1").at("bf16_cost"),
            answer_to(job_ + "--nodes 1 --precision bf16").at("cost"));
}

TEST_F(Forecasts, ThePageOfASearchSaysWhatTheTerminalDoes) {
  const Outcome outcome = run(job_ + "--nodes 1 --search --tp 1 --pp 1" + out("s"));
  const std::string page = replace_all(page_of("s"), "&#39;", "'");
  int lines = 0;
  for (const std::string& line : split(outcome.output, '\n')) {
    for (const std::string start : {"range ", "run ", "cost ", "not validated: "}) {
      if (!line.starts_with(start)) continue;
      EXPECT_TRUE(mentions(page, {trim(line.substr(start.size()))}));
      ++lines;
    }
  }
  EXPECT_EQ(lines, 4);
}

TEST_F(Forecasts, AnImportedModelIsNotValidated) {
  EXPECT_TRUE(
      gives("iso-sim --cluster rtx3090 --framework pytorch --model " + fixture("model_file"), 0,
            {"not validated: imported models"}));
}

TEST_F(Forecasts, AGoalMarksTheBestRowThatMeetsIt) {
  const nlohmann::json rows = answer_to(job_ + "--precision bf16 --sweep nodes=1,2,4");
  const auto between = [&](const char* key, int first) {
    return (rows[first].at(key).get<double>() + rows[first + 1].at(key).get<double>()) / 2;
  };
  EXPECT_EQ(marks("--deadline 7d"), "100");
  EXPECT_EQ(marks(fmt::format("--deadline {}s", between("run_seconds", 0))), "010");
  EXPECT_EQ(marks(fmt::format("--budget {}", between("cost", 1))), "010");
  EXPECT_EQ(marks("--budget 1e9"), "001");
  EXPECT_EQ(marks("--deadline 1m"), "000");
  EXPECT_TRUE(gives(job_ + "--deadline 7d", kExitBadInput, {"--sweep"}));
  EXPECT_TRUE(gives(job_ + "--sweep nodes=1,2 --deadline 7", kExitBadInput, {"unit"}));
  EXPECT_EQ(parse_duration("1 Hour 30min"), 5400);
}

}  // namespace

}  // namespace isotrain
