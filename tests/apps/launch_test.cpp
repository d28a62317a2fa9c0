#include "tests/harness/interrupted.h"

namespace isotrain {
namespace {

class Launch : public Interrupted {
 protected:
  /// Whether all three ranks exit 2, with one message, if the last runs `odd` and the rest `usual`.
  testing::AssertionResult all_refuse(const std::string& usual, const std::string& odd,
                                      std::initializer_list<std::string_view> parts) const {
    const std::string output =
        run(mpirun(3) + shell(fmt::format("if [ $OMPI_COMM_WORLD_RANK = 2 ]; then {}; else {}; fi\n"
                                          "echo rank $OMPI_COMM_WORLD_RANK gave $?",
                                          odd, usual)))
            .output;
    if (output.find("error: ") != output.rfind("error: "))
      return testing::AssertionFailure() << output;
    const auto statuses = mentions(output, {"rank 0 gave 2", "rank 1 gave 2", "rank 2 gave 2"});
    return statuses ? mentions(output, parts) : statuses;
  }

  const std::string train_ = "iso-train" + kJob;
};

TEST_F(Launch, RanksThatDisagreeOnTheJobAllExit2) {
  EXPECT_TRUE(all_refuse(train_, train_ + "--seed 7", {"ranks 0 and 2", "seed (0 against 7)"}));
}

TEST_F(Launch, RanksWhoseDataDiffersInOnePixelAllExit2) {
  std::string pixels(16 * 12 * 12, 'a');
  for (const std::string host : {"one/", "other/"}) {
    folder_.write(host + "data/train-images-idx3-ubyte", idx_bytes({16, 12, 12}, pixels));
    folder_.write(host + "data/train-labels-idx1-ubyte", idx_bytes({16}, std::string(16, 1)));
    pixels.back() = 'b';
  }
  const std::string train = "iso-train --model resnet8 --data data --steps 1 --no-eval";
  EXPECT_TRUE(all_refuse("cd one && " + train, "cd other && " + train, {"data (its content)"}));
}

TEST_F(Launch, WhatNoMemoryHoldsIsRefusedBeforeAnythingIsWritten) {
  const std::string giant = folder_.write("config.json", R"({"model_type": "vit",
      "hidden_size": 65536, "num_attention_heads": 512, "num_hidden_layers": 1024})");
  const std::string train = "iso-train --device cpu --data synthetic --steps 1 --model ";
  EXPECT_TRUE(gives(train + giant + out("a"), kExitBadInput, {"in any layout"}));
  EXPECT_TRUE(gives(
      mpirun(2) + train + "resnet152 --image-size 1024 --batch-size 4096 --grain 2048" + out("a"),
      kExitBadInput, {"the ranks on", "TiB", "lower --grain"}));
  EXPECT_FALSE(is_folder(folder_ / "a"));
}

TEST_F(Launch, TasksThatMpiDoesNotJoinAreRefused) {
  const std::string slurm = "env SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=4 ";
  EXPECT_TRUE(gives(slurm + train_ + out("a"), kExitBadInput, {"4 tasks", "1 rank", "--mpi=pmix"}));
  EXPECT_FALSE(is_folder(folder_ / "a"));
  EXPECT_TRUE(
      gives(slurm + "iso-calibrate --model resnet8" + out("a"), kExitBadInput, {"4 tasks"}));
  EXPECT_TRUE(gives("env PMI_SIZE=2 " + train_, kExitBadInput, {"2 tasks", "built with"}));

  EXPECT_TRUE(gives(slurm + "iso-train --help", 0, {"--timeout"}));
  EXPECT_TRUE(gives(slurm + mpirun(2) + train_, 0, {"on 2 ranks"}));
  EXPECT_TRUE(gives("env SLURM_NTASKS=4 " + train_, 0, {"on 1 rank"}));  // in a batch script
}

TEST_F(Launch, AcrossTwoHostsOverTcp) {
  const std::string isolated = "unshare --map-root-user --net --uts ";
  if (run(shell("PATH=$PATH:/usr/sbin:/sbin; " + isolated + "ip link add type veth")).status != 0)
    GTEST_SKIP() << "network namespaces cannot be made here: " << read_text(folder_ / "output");

  const std::string train = train_ + "--steps 6 --resume";
  const std::string across =
      fmt::format("{}sh {} {}", isolated, fixture("two_hosts.sh"), train + out("b"));
  ASSERT_TRUE(gives(train + out("a"), 0, {}));
  ASSERT_TRUE(gives(across + "--zero 3 --stop-after 3", 0, {"on 4 ranks"}));
  const Outcome outcome = run(across + "--tp 2 --pp 2");
  ASSERT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_TRUE(same_logs("a", "b"));
  // The second stage is on the other host, and sends its weights and momentum for the checkpoint.
  EXPECT_GT(std::stoll(outcome.output.substr(outcome.output.rfind(':') + 1)), 200'000)
      << outcome.output;
}

}  // namespace
}  // namespace isotrain
