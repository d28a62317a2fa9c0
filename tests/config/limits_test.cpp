#include <gtest/gtest.h>

#include "comm/agreement.h"
#include "comm/local_transport.h"
#include "compiler/schedule.h"
#include "config/cli/json_text.h"
#include "config/difference.h"
#include "data/pickle.h"
#include "tests/harness/clusters.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"
#include "train/memory_check.h"

namespace isotrain {
namespace {

std::string repeated(std::string_view piece, int times) {
  std::string text;
  while (times-- > 0) text += piece;
  return text;
}

class Limits : public testing::Test {
 protected:
  testing::AssertionResult refuses(const char* flag, const std::string& content,
                                   std::initializer_list<std::string_view> parts) const {
    const std::string flags = fmt::format("{} {}", flag, folder_.write("file", content));
    return throws([&] { synthetic(flags); }, parts);
  }

  TempFolder folder_;
};

TEST_F(Limits, OfToml) {
  const std::string long_key = repeated("a.", 200'000) + "a";
  EXPECT_TRUE(refuses("--config", '\n' + long_key + " = 1", {"file:2", "over 16 deep"}));
  EXPECT_TRUE(refuses("--config", '[' + repeated("'='.", 200'000) + "a]", {"over 16 deep"}));
  EXPECT_TRUE(refuses("--config", "a = " + repeated("[\n", 99), {"over 16 deep"}));
  EXPECT_TRUE(
      refuses("--config", "a = [" + repeated("1,", 1 << 21) + "]", {"over 2097152 values"}));
  EXPECT_TRUE(refuses("--config", "mean = '" + repeated("1,", 1 << 20) + "1'",
                      {"at most 1048576", "...'"}));
  // Dots in text, in comments and in numbers are no nesting.
  const std::string dots(99, '.');
  const Job job = job_from(
      "--config " +
      folder_.write("job.toml",
                    fmt::format("# it's {0}\ninit = \"\\\"{0}\"\ndata = '''\n'{0}'''\nmean = [{1}]",
                                dots, repeated("0.5,", 99))));
  EXPECT_EQ(job.init, '"' + dots);
  EXPECT_EQ(job.mean.size(), 99U);
}

TEST_F(Limits, OfJson) {
  const std::string deep = R"({"model_type": "vit", "hidden_size": )" + repeated("[", 200'000) +
                           repeated("]", 200'000) + '}';
  EXPECT_TRUE(refuses("--model", deep, {"over 64 deep"}));
  EXPECT_FALSE(is_json_object(deep));
  EXPECT_TRUE(refuses("--model", '[' + repeated("0,", 1 << 22) + "0]", {"over 4194304 values"}));
  EXPECT_TRUE(refuses("--model resnet8 --init",
                      std::string("\x64\0\0\0\0\0\0\0", 8) + repeated("[", 100), {"over 64 deep"}));
}

TEST_F(Limits, OfModels) {
  EXPECT_TRUE(refuses("--model", R"({"model_type": "resnet", "depths": [999, 999, 999, 999]})",
                      {"2048 in all"}));
  EXPECT_TRUE(refuses("--model",
                      R"({"architecture": "resnet18", "pretrained_cfg": {"crop_pct": 1e-9}})",
                      {"crop_pct", "0.1 to 1"}));
  const ResolvedJob work = synthetic("--model resnet152 --batch-size 16384 --grain 1");
  EXPECT_TRUE(
      throws([&] { work.plan(parse_layout("microbatches=1")); }, {"8388608", "--microbatches"}));
}

TEST_F(Limits, OfLayoutsAndSchedules) {
  EXPECT_TRUE(throws([] { parse_layout("recompute=0-65536"); }, {"block numbers"}));
  EXPECT_EQ(parse_layout("recompute=" + repeated("0-65535,", 10'000)).recompute.blocks.size(),
            65536U);
  const std::string file = folder_.write("order.csv", repeated("0F0,", (1 << 22) + 1));
  EXPECT_TRUE(
      throws([&] { read_schedule(parse_layout("schedule=" + file)); }, {"over 4194304 actions"}));
}

TEST_F(Limits, OfPicklesThatNameOneObjectVeryOften) {
  const auto names = [](int count) {
    return "\x80\x02}U\x01nq\x01]" +
           repeated(
               "h\x01"
               "a",
               count) +
           "s.";
  };
  EXPECT_EQ(Pickle(names(100)).strings("n").size(), 100U);
  EXPECT_TRUE(throws([&] { Pickle(names(100'000)).strings("n"); }, {"over 65536"}));
  EXPECT_TRUE(throws([&] { Pickle(names(1 << 22)).has("n"); }, {"over 4194304 items"}));
}

TEST_F(Limits, OfDataThatNoMemoryHolds) {
  // 2^41 bytes, in a file that is nearly all a hole.
  const std::string images = folder_.write("images", idx_bytes({1 << 17, 4096, 4096}, ""));
  std::error_code unsupported;
  std::filesystem::resize_file(images, (int64_t{1} << 41) + 16, unsupported);
  if (unsupported) GTEST_SKIP() << "the temporary folder cannot hold a sparse file of 2 TiB";
  EXPECT_TRUE(throws([&] { synthetic("--model resnet8 --data " + images); }, {"2.0 TiB", "HDF5"}));
}

TEST(MemoryCheck, IsRefusedToAModelThatNoLayoutCouldHold) {
  const TempFolder folder;
  const auto cpu = open_kernels(Kernels::Cpu);
  const ResolvedJob giant =
      synthetic("--model " + folder.write("config.json", R"({"model_type": "vit",
      "hidden_size": 65536, "num_attention_heads": 512, "num_hidden_layers": 1024})"));
  EXPECT_TRUE(throws([&] { check_memory_for_model(giant, *cpu, *open_local_transport(4)); },
                     {"TiB in any layout", "smaller model"}));
  EXPECT_NO_THROW(
      check_memory_for_model(synthetic("--model resnet50"), *cpu, *open_local_transport(1)));
}

TEST(MemoryCheck, ForAModelIsNoMoreThanAnyLayoutTakes) {
  for (const std::string flags : {"", "--opt adamw --precision bf16", "--momentum 0.9 --sums float",
                                  "--opt thor", "--opt lars", "--steps 0"}) {
    const ResolvedJob work =
        synthetic("--model resnet18 --image-size 64 --batch-size 4 --grain 2 " + flags);
    for (const char* layout : {"dp=1", "dp=2,zero=3", "dp=2,pp=2,zero=3,offload=all"}) {
      const Plan plan = work.plan(parse_layout(layout));
      int64_t state_bytes = 0;
      for (int rank = 0; rank < plan.mesh().ranks(); ++rank) {
        const RankState& state = plan.state(plan.mesh().coordinates(rank));
        state_bytes += state.device_bytes + state.host_bytes;
      }
      EXPECT_LE(least_state_bytes(work), state_bytes) << flags << ' ' << layout;
    }
  }
}

TEST(MemoryCheck, CountsAllRanksThatShareAPool) {
  const Plan plan = synthetic("--model resnet8").plan(parse_layout("dp=4"));
  const MemoryUse use = plan.memory({});
  const int64_t bytes = 4 * (use.device() + use.host);
  const auto ranks = open_local_transport(4);
  EXPECT_NO_THROW(check_memory_together(plan, {0, 4}, *ranks, {"here", bytes}));
  EXPECT_TRUE(throws<SharedFailure>(
      [&] { check_memory_together(plan, {0, 4}, *ranks, {"here", bytes - 1}); },
      {"the ranks on here would need"}));
}

TEST(MemoryCheck, IsTheTightestControlGroups) {
  const TempFolder root;
  const int64_t machine_bytes = own_memory_pool(root.path()).bytes;
  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  EXPECT_EQ(own_memory_pool(root.path()).bytes, machine_bytes);
  root.write("sys/fs/cgroup/job/memory.max", "4096\n");
  EXPECT_EQ(own_memory_pool(root.path()).bytes, 4096);
  EXPECT_TRUE(mentions(own_memory_pool(root.path()).name, {"/job of"}));

  root.write("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/1\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "8192\n");
  EXPECT_EQ(own_memory_pool(root.path()).bytes, 8192);
}

}  // namespace
}  // namespace isotrain
