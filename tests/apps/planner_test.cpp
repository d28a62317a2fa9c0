#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "config/cli/json_text.h"
#include "io/hdf5_file.h"
#include "tests/harness/binaries.h"

namespace isotrain {

namespace {

using Json = nlohmann::json;

TEST_F(Binaries, ACalibrationCoversEveryLayoutOfItsJob) {
  const std::string file = folder_ / "machine.toml";
  const std::string calibrate = mpirun(2) + "iso-calibrate --seconds 0.2" + kJob + "--out " + file;
  ASSERT_TRUE(gives(calibrate, 0, {"kernels"}));
  EXPECT_TRUE(gives(calibrate, kExitBadInput, {"--overwrite"}));
  for (const char* layout : {"dp=2", "tp=2,split-grains=1", "pp=2,recompute=all",
                             "dp=2,zero=3,offload=all", "dp=4,tp=2,pp=2"}) {
    const Json report = json_of(
        run(fmt::format("iso-sim{}--json --cluster {} --layout {}", kJob, file, layout)).output);
    EXPECT_EQ(report["roofline_share"], 0) << layout;
    EXPECT_GT(report["measured_share"], 0.3) << layout;
  }
  EXPECT_TRUE(gives("iso-sim --model resnet20 --cluster " + file, 0, {"from the roofline"}));
  EXPECT_TRUE(gives("iso-sim --model resnet8 --precision bf16 --cluster " + file, kExitBadInput,
                    {"device.bf16_tflops"}));
}

TEST_F(Binaries, CheckPredictsEveryLayoutsMemory) {
  const std::string check =
      "iso-check --device cpu --model resnet20 --data synthetic --steps 2 --no-eval --layout pp=2 "
      "--layout dp=2,zero=3 --json";
  ASSERT_TRUE(gives(check + out("c"), 0, {"calibrating"}));
  const std::string output = read_text(folder_ / "output");
  const Json runs = json_of(output.substr(output.find('{')))["runs"];
  ASSERT_EQ(runs.size(), 3U);
  for (const Json& each : runs) {
    EXPECT_GT(each["predicted_step_seconds"], 0);
    EXPECT_NEAR(each["predicted_peak_bytes"].get<double>() / each["peak_bytes"].get<double>(), 1,
                0.1);
  }
}

TEST_F(Binaries, SixtyFourVirtualRanksEqualOneAndARealRun) {
  EXPECT_TRUE(gives("iso-check --virtual --cluster dgx-a100" + kJob +
                        "--grain 2 --layout dp=8,tp=2,pp=4" + out("v"),
                    0, {" 64 ", "identical", "predicted"}));
  ASSERT_TRUE(gives(mpirun(2) + "iso-train" + kJob + "--grain 2" + out("real"), 0, {}));
  EXPECT_TRUE(
      gives("iso-check " + folder_ / "v/dp8-tp2-pp4" + ' ' + folder_ / "real", 0, {"identical"}));
}

TEST_F(Binaries, AnAutomaticStrategyIsPrintedKeptAndChangesNoBit) {
  const std::string train = "iso-train --device cpu" + kJob;
  ASSERT_TRUE(gives(mpirun(4) + train + "--auto --dp 2 --tp 2" + out("auto"), 0,
                    {"the best of", "layer2.0", "split"}));
  const std::string strategy = "--strategy " + folder_ / "auto/strategy.toml";
  ASSERT_TRUE(gives(mpirun(4) + train + strategy + out("again"), 0, {"layer2.0"}));
  ASSERT_TRUE(gives(train + out("one"), 0, {}));
  EXPECT_TRUE(
      gives("iso-check " + folder_ / "one" + ' ' + folder_ / "auto" + ' ' + folder_ / "again", 0,
            {"All 3 runs are identical"}));
  EXPECT_EQ(read_text(folder_ / "auto/strategy.toml"), read_text(folder_ / "again/strategy.toml"));
  EXPECT_TRUE(gives(train + strategy, kExitBadInput, {"4 ranks"}));
  EXPECT_TRUE(gives(train + "--auto " + strategy, kExitBadInput, {"exclude"}));
  EXPECT_TRUE(gives(train + "--auto --cluster dgx-a100", kExitBadInput, {"has GPUs"}));
}

TEST_F(Binaries, SimulatorAndExecutorTraceTheSameInstructions) {
  const std::string job = kJob + "--tp 2 --pp 2 --trace ";
  ASSERT_TRUE(gives(mpirun(4) + "iso-train --device cpu" + job + folder_ / "measured.json", 0, {}));
  ASSERT_TRUE(gives("iso-sim --cluster cpu" + job + folder_ / "predicted.json", 0, {}));
  const auto without_times = [&](const char* file) {
    Json events = json_of(read_text(folder_ / file))["traceEvents"];
    for (Json& event : events) {
      EXPECT_GE(event.value("dur", 0.0), 0);
      event.erase("ts");
      event.erase("dur");
    }
    return events;
  };
  EXPECT_GT(without_times("measured.json").size(), 1000U);
  EXPECT_TRUE(without_times("measured.json") == without_times("predicted.json"));
}

TEST_F(Binaries, SimWritesItsSearchAsJsonAndHdf5) {
  const std::string line = "iso-sim --model resnet20 --batch-size 512 --cluster dgx-a100 --search";
  const Json report = json_of(run(line + " --json" + out("s")).output);
  EXPECT_EQ(report["ranks"], 8);
  EXPECT_EQ(report["search"][0]["layout"], report["layout"]);
  EXPECT_EQ(report["search"][0]["step_seconds"], report["step_seconds"]);
  std::vector<double> seconds, ends;
  const Hdf5File file = Hdf5File::open(folder_ / "s/prediction.h5");
  file.read("/step/step_seconds", seconds);
  file.read("/timeline/end_seconds", ends);
  EXPECT_EQ(report["step_seconds"], seconds.at(0));
  EXPECT_EQ(std::ranges::max(ends), seconds.at(0));
  EXPECT_TRUE(
      gives(line, 0, {"why it lost", "they change the job", "exposed communication", "FFF"}));
  EXPECT_TRUE(gives(line + out("s"), kExitBadInput, {"--overwrite"}));
}

TEST_F(Binaries, SimNamesAPrecisionThatTheDeviceLacks) {
  for (const char* more : {"", " --search", " --single-device-throughput 400"}) {
    EXPECT_TRUE(
        gives(std::string("iso-sim --model resnet8 --cluster dgx1-v100 --precision bf16") + more,
              kExitBadInput, {"dgx1-v100", "bf16"}));
  }
}

TEST_F(Binaries, RealThreadsChangeNoBitAndAreProfiled) {
  EXPECT_TRUE(gives("iso-check --no-predict --device cpu" + kJob +
                        "--image-size 28 --layout threads=2 --layout dp=2,threads=3 --layout "
                        "threads=4,microbatches=64" +
                        out("c"),
                    0, {"All 4 runs are identical"}));
  EXPECT_TRUE(
      gives(mpirun(2) + "iso-train --profile --threads 2 --pp 2" + kJob, 0,
            {"over 2 steps", "GFLOP/s", "limits of one core", "of limit", "conv_weight_grad",
             "receive pp+1", "input", "other threads", "between two threads"}));
}

}  // namespace

}  // namespace isotrain
