#include <gtest/gtest.h>

#include "config/difference.h"
#include "config/layout.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"
#include "tests/harness/local_run.h"

namespace isotrain {
namespace {

TEST(Flags, HaveTheDocumentedDefaults) {
  const Job job = job_from("--model resnet8");
  EXPECT_EQ(job.batch_size, 128);
  EXPECT_EQ(job.grain, 32);
  EXPECT_EQ(job.max_tp, 2);
  EXPECT_EQ(job.base_rate(), 0.1);
  EXPECT_EQ(job_from("--opt AdamW").base_rate(), 1e-3);
}

TEST(Flags, TakeListsNegativeNumbersAndExponents) {
  const Job job = job_from("--mean -0.5,0.25,1 --lr=1e-3 --no-shuffle --seed 1 --seed 2");
  EXPECT_EQ(job.mean, (std::vector{-0.5, 0.25, 1.0}));
  EXPECT_EQ(job.lr, 1e-3);
  EXPECT_TRUE(job.no_shuffle);
  EXPECT_EQ(job.seed, 2);
  EXPECT_FALSE(job_from("--no-shuffle --no-shuffle=false").no_shuffle);
}

TEST(Flags, NameWhatIsWrong) {
  const auto parse = [](const char* flags) { return [flags] { validate(job_from(flags)); }; };
  EXPECT_TRUE(throws(parse("--batch-size 0"), {"--batch-size '0'", "from 1 to"}));
  EXPECT_TRUE(throws(parse("--batch-size 12x"), {"--batch-size '12x'", "whole number"}));
  EXPECT_TRUE(throws(parse("--lr nan"), {"--lr 'nan'", "finite"}));
  EXPECT_TRUE(throws(parse("--opt lion"), {"--opt 'lion'", "sgd or adam or adamw"}));
  EXPECT_TRUE(throws(parse("--lr"), {"--lr"}));
  EXPECT_TRUE(throws(parse("--model --data synthetic"), {"--model needs a value"}));
  EXPECT_TRUE(throws(parse("--no-shuffle=maybe"), {"--no-shuffle 'maybe'", "true or false"}));
  EXPECT_TRUE(throws(parse("--batchsize 3"), {"unknown argument --batchsize"}));
  EXPECT_TRUE(throws(parse("--epochs 1 --steps 2"), {"--epochs and --steps"}));
  EXPECT_TRUE(throws(parse("--grain 4"), {"--model"}));
  EXPECT_TRUE(throws(parse("--model m --max-tp 3"), {"--max-tp 3", "2 or 4"}));
  EXPECT_TRUE(throws(parse("--model m --betas 0.9"), {"--betas", "two"}));
  EXPECT_TRUE(throws(parse("--model m --opt adam --momentum 0.9"), {"--momentum", "--betas"}));
}

TEST(ConfigFile, HoldsAnyFlagAndYieldsToFlags) {
  const TempFolder folder;
  const std::string config = folder.write(
      "job.toml",
      "\xEF\xBB\xBFmodel = 'resnet20'\r\nbatch_size = 64\r\nweight-decay = 5e-4\r\nepochs = 3\r\n"
      "betas = [0.8, 0.9]\r\nno-shuffle = true\r\ngrain = 16\r\n");
  const Job job = job_from("--grain 8 --steps 5 --config " + config);
  EXPECT_EQ(job.model, "resnet20");
  EXPECT_EQ(job.batch_size, 64);
  EXPECT_EQ(job.weight_decay, 5e-4);
  EXPECT_EQ(job.betas, (std::vector{0.8, 0.9}));
  EXPECT_TRUE(job.no_shuffle);
  EXPECT_EQ(job.grain, 8);
  EXPECT_EQ(job.steps, 5);
  EXPECT_FALSE(job.epochs);
}

TEST(ConfigFile, ErrorsNameTheLine) {
  const TempFolder folder;
  const auto parse = [&](const char* text) {
    return [&folder, text] { job_from("--config " + folder.write("job.toml", text)); };
  };
  EXPECT_TRUE(throws(parse("grain = 4\nbatch = 3"), {"job.toml:2: batch", "not a setting"}));
  EXPECT_TRUE(throws(parse("\ngrain = -4"), {"job.toml:2: grain '-4'"}));
  EXPECT_TRUE(throws(parse("grain = = 4"), {"job.toml:1", "not valid TOML"}));
  EXPECT_TRUE(throws(parse("max_tp = 2\nmax-tp = 4"), {"twice"}));
  EXPECT_TRUE(
      throws([&] { job_from("--config " + folder / "none.toml"); }, {"none.toml", "No such"}));
}

TEST(LayoutString, ReadsWhatItWrites) {
  const std::string text =
      "dp=3,tp=2,pp=3,microbatches=4,schedule=gpipe,chunks=2,cuts=2,5,zero=3,offload=all,recompute="
      "1,4,bucket-mb=0.5,bucket-splits=7,9,mem-cap=4096";
  EXPECT_EQ(to_string(parse_layout(text)), text);
  EXPECT_EQ(parse_layout(text).cuts, (std::vector{2, 5}));
  EXPECT_EQ(to_string(parse_layout(" PP = 2 , schedule=1F1B")), "pp=2");
  EXPECT_EQ(to_string(Layout{}), "dp=1");
}

TEST(LayoutString, NamesWhatIsWrong) {
  const auto parse = [](const char* text) { return [text] { parse_layout(text); }; };
  EXPECT_TRUE(throws(parse("dq=2"), {"unknown key 'dq'", "dp, tp, pp"}));
  EXPECT_TRUE(throws(parse("2"), {"KEY=VALUE"}));
  EXPECT_TRUE(throws(parse("dp=2,tp"), {"dp '2,tp'"}));
  EXPECT_TRUE(throws(parse("dp=2,dp=3"), {"twice"}));
  EXPECT_TRUE(throws(parse("tp=3"), {"tp '3'", "power of two"}));
}

TEST(Layout, GivesLeftoverRanksToDp) {
  EXPECT_EQ(fit_to_ranks(parse_layout("tp=2"), 6).dp, 3);
  EXPECT_TRUE(throws([] { fit_to_ranks(parse_layout("tp=2"), 3); }, {"multiple of 2", "-np 4"}));
  EXPECT_TRUE(throws([] { fit_to_ranks(parse_layout("dp=2"), 4); }, {"needs 2 ranks", "has 4"}));
}

TEST(FieldDifference, JudgesFilesByContent) {
  const char* job = R"({"seed": 0, "data": "a", "data_fingerprint": "1"})";
  EXPECT_FALSE(field_difference(job, R"({"seed": 0, "data": "b", "data_fingerprint": "1"})"));
  EXPECT_EQ(field_difference(job, R"({"seed": 0, "data": "a", "data_fingerprint": "2"})"),
            "data (its content)");
  EXPECT_EQ(field_difference(job, R"({"seed": 1, "data": "b", "data_fingerprint": "2", "new": 1})"),
            "seed (0 against 1), data (a against b), new (none against 1)");
}

TEST(Layout, ReadsSizesAndRunsOfBlocks) {
  for (const char* size : {"8G", "8GiB", "8 gib", "8192M", "0.0078125T", "8589934592"}) {
    EXPECT_EQ(parse_layout(std::string("mem-cap=") + size).mem_cap, int64_t{8} << 30) << size;
  }
  EXPECT_EQ(parse_layout("mem-cap=8GB").mem_cap, 8'000'000'000);
  for (const char* size : {"G", "-1G", "8X", "8iB", "0", "1e30"}) {
    EXPECT_TRUE(throws([&] { parse_layout(std::string("mem-cap=") + size); }, {"such as 500M"}))
        << size;
  }
  EXPECT_EQ(parse_layout("recompute=7,1-3,2").recompute.blocks, (std::vector{1, 2, 3, 7}));
  EXPECT_TRUE(throws([] { parse_layout("recompute=3-1"); }, {"none, all, or block numbers"}));
  EXPECT_TRUE(throws([] { parse_layout("schedule=2f2b"); }, {"zero-bubble", "CSV"}));
}

}  // namespace
}  // namespace isotrain
