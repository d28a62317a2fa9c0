// What a step asks of a GPU, over the stand-in.

#include <nlohmann/json.hpp>

#include "base/pattern.h"
#include "config/cli/json_text.h"
#include "config/engines_file.h"
#include "io/log.h"
#include "tests/harness/binaries.h"
#include "tests/harness/narrow_models.h"

namespace isotrain {
namespace {

const std::string kCountedTrain = "iso-train --device cuda --kernels vendor --no-eval ";

class GpuWork : public Binaries {
 protected:
  /// Launches, the longest chain, and bytes.
  using Counts = std::array<int64_t, 3>;

  Counts seen_in(const std::string& job, int steps) const {
    const std::string output = run(over_stand_in("STAND_IN_COUNTS=1") + kCountedTrain + job +
                                   fmt::format(" --steps {}", steps))
                                   .output;
    const auto number = [&](const std::string& what) -> int64_t {
      const auto found = Pattern((R"((\d+) )" + what).c_str()).search(output);
      EXPECT_FALSE(found.empty()) << output;
      return found.empty() ? 0 : std::stoll(found[1]);
    };
    return {number("kernel launches") + number("kernels,"), number("kernels in a row"),
            number("bytes\n")};
  }

  void expect_counted_as_seen(const std::string& job) const {
    if (!has_cudnn(*open_kernels(Kernels::StandIn))) GTEST_SKIP() << "this build has no cuDNN";
    Counts seen = seen_in(job, 2);
    std::ranges::transform(seen, seen_in(job, 1), seen.begin(), std::minus());
    const auto counted = json_of(run("iso-sim --cluster dgx-h100 --json " + job).output);
    EXPECT_EQ(seen, (Counts{counted["kernel_launches"], counted["longest_kernel_chain"],
                            counted["memory_traffic_bytes"]}))
        << job;
  }
};

TEST_F(GpuWork, OfAResNetIsWhatTheSimulatorCounts) {
  expect_counted_as_seen(narrow_resnet(folder_) +
                         "--precision bf16 --batch-size 10 --grain 2 --momentum 0.9");
  expect_counted_as_seen(narrow_resnet(folder_) +
                         "--precision tf32 --batch-size 5 --grain 2 --max-tp 4 --opt lars "
                         "--drop-path 0.1 --recompute 1");
}

TEST_F(GpuWork, OfAVitIsWhatTheSimulatorCounts) {
  expect_counted_as_seen(narrow_vit(folder_) +
                         "--precision bf16 --batch-size 10 --grain 2 --opt adamw");
  expect_counted_as_seen(narrow_vit(folder_) +
                         "--precision tf32 --batch-size 5 --grain 2 --max-tp 4 --opt lamb "
                         "--dropout 0.1 --microbatches 2");
}

TEST_F(GpuWork, ARunTakesTheEnginesOfItsCalibration) {
  const std::string job =
      narrow_resnet(folder_) + "--precision bf16 --batch-size 4 --grain 2 --steps 1 ";
  const std::string file = folder_ / "gpu.toml";
  ASSERT_TRUE(
      gives(over_stand_in() + "iso-calibrate --device cuda --seconds 0.1" + job + "--out " + file,
            0, {"--engines " + file}));
  const std::string text = read_text(file);
  EXPECT_GT(read_engines(file).size(), 12U);
  EXPECT_TRUE(gives("iso-sim" + job + "--cluster " + file, 0, {"measured"}));

  // Which of the stand-in's algorithms has won is chance.
  const auto with_split = [&](const char* name, const std::string& split,
                              const char* cluster = " cluster 0") {
    const Pattern chosen(R"(split \d( reduction \d option \d) cluster \d)");
    return "--engines " +
           folder_.write(name, chosen.replace(text, (split + "$1" + cluster).c_str()));
  };
  const std::string train = over_stand_in() + kCountedTrain + job;
  ASSERT_TRUE(gives(train + with_split("1.toml", "split 1") + out("first"), 0, {}));
  ASSERT_TRUE(gives(train + with_split("2.toml", "split 2") + out("second"), 0, {}));
  EXPECT_TRUE(gives("iso-check " + folder_ / "first " + folder_ / "second", kExitDifferent,
                    {"the environments differ in engines ("}));
  EXPECT_TRUE(gives(over_stand_in() +
                        "iso-check --device cuda --no-predict --no-eval --layout tp=2" + job +
                        with_split("2.toml", "split 2") + out("check"),
                    0, {"All 2 runs are identical"}));
  EXPECT_EQ(read_log(folder_ / "check/tp2/log.h5").environment,
            read_log(folder_ / "second/log.h5").environment);

  // Version 0.3.0 wrote no cluster shapes.
  ASSERT_TRUE(gives(train + with_split("old.toml", "split 2", "") + out("old"), 0, {}));
  EXPECT_EQ(read_log(folder_ / "old/log.h5").environment,
            read_log(folder_ / "second/log.h5").environment);

  EXPECT_TRUE(gives(train + with_split("9.toml", "split 9"), kExitBadInput,
                    {"--engines names", "split 9", "run iso-calibrate here"}));
  EXPECT_TRUE(gives(train + "--engines " + folder_.write("none.toml", "nodes = 1"), kExitBadInput,
                    {"has no [engines]"}));
}

}  // namespace
}  // namespace isotrain
