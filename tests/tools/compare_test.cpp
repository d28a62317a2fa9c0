#include <gtest/gtest.h>

#include <bit>

#include "base/text.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"
#include "tests/harness/local_run.h"
#include "tools/check/launch.h"
#include "tools/check/sweep.h"

namespace isotrain {
namespace {

class Logs : public testing::Test {
 protected:
  void SetUp() override {
    log_ =
        LocalRun("--model resnet8 --data synthetic --image-size 8 --batch-size 4 --steps 4", "dp=1")
            .finish();
    log_.planned_evaluations = log_.finished = 1;
    other_ = log_;
  }

  Log stored(const Log& log) const {
    write_log(path_, log);
    return read_complete_log(path_);
  }

  testing::AssertionResult differ(std::initializer_list<std::string_view> parts) const {
    const Comparison comparison = compare_logs(log_, stored(other_));
    if (comparison.identical) return testing::AssertionFailure() << "found identical";
    return mentions(comparison.account, parts);
  }

  TempFolder folder_;
  std::string path_ = folder_ / "log.h5";
  Log log_, other_;
};

TEST_F(Logs, SurviveTheFileAndIgnoreTimes) {
  other_.train.step_seconds[0] = 99;
  const Log back = stored(other_);
  EXPECT_EQ(back.train.step_seconds[0], 99);
  EXPECT_TRUE(compare_logs(log_, back).identical);
  EXPECT_EQ(compare_logs(log_, back).account, "4 steps and 1 evaluation");
}

TEST_F(Logs, DifferByOneBitInAnyColumn) {
  const auto flip = [](auto& value) {
    value = std::bit_cast<std::remove_reference_t<decltype(value)>>(std::bit_cast<uint64_t>(value) ^
                                                                    1U);
  };
  Log::Train::for_each_result([&](const std::string& name, auto member) {
    other_ = log_;
    flip((other_.train.*member)[2]);
    flip(other_.train.loss[3]);
    EXPECT_TRUE(differ({"diverge at step 3: " + name + " is"}));
  });
  Log::Eval::for_each_result([&](const std::string& name, auto member) {
    other_ = log_;
    flip((other_.eval.*member)[0]);
    EXPECT_TRUE(differ({"evaluation after step 4: " + name}));
  });
}

TEST_F(Logs, NameTheJobField) {
  other_.job = replace_all(log_.job, R"("grain":32)", R"("grain":16)");
  EXPECT_TRUE(differ({"jobs differ in grain (32 against 16)"}));
}

TEST_F(Logs, NameTheEnvironmentField) {
  other_.environment = replace_all(log_.environment, R"("cpu")", R"("other")");
  EXPECT_TRUE(compare_logs(log_, other_).identical);
  other_.train.loss[0] *= 2;
  EXPECT_TRUE(differ({"step 1", "environments differ in device (cpu against other)"}));
}

TEST_F(Logs, NeverPassIfIncomplete) {
  const auto storing = [&] { stored(other_); };
  other_.finished = 0;
  EXPECT_TRUE(throws(storing, {"incomplete"}));
  other_ = log_;
  other_.planned_steps = 5;
  EXPECT_TRUE(throws(storing, {"4 of 5 steps"}));
  other_ = log_;
  other_.eval = {};
  EXPECT_TRUE(throws(storing, {"0 of 1 evaluations"}));
  other_ = log_;
  other_.train.digest.pop_back();
  EXPECT_TRUE(throws(storing, {"truncated", "/train/digest"}));
  other_ = {};
  other_.finished = 1;
  EXPECT_TRUE(throws(storing, {"empty"}));
}

TEST_F(Logs, NeverPassIfDamaged) {
  stored(log_);
  const std::string whole = read_text(path_);
  const auto reading = [&](std::string_view bytes) {
    return [path = folder_.write("damaged.h5", bytes)] { read_complete_log(path); };
  };
  for (const size_t length : {size_t{0}, size_t{100}, whole.size() / 2, whole.size() - 1}) {
    EXPECT_TRUE(throws(reading(whole.substr(0, length)), {"damaged.h5", "truncated"}));
  }
  std::string flipped = whole;
  flipped.at(whole.find({reinterpret_cast<const char*>(log_.train.digest.data()), 8})) ^= 1;
  EXPECT_TRUE(throws(reading(flipped), {"/train/digest"}));
}

TEST(Launcher, PutsTheRankCountWhereItIsWanted) {
  const auto start = [](const char* command) {
    const std::string line =
        join(Launcher{command}.command_line(parse_layout("tp=2,pp=3"), "out"), " ");
    return line.substr(0, line.find(" /"));
  };
  EXPECT_EQ(start("srun"), "srun -n 6");
  EXPECT_EQ(start("mpirun -np"), "mpirun -np 6");
  EXPECT_EQ(start("srun --ntasks={ranks}  --label"), "srun --ntasks=6 --label");
}

TEST(Sweep, CoversEveryMeshOfTheRanks) {
  std::vector<std::string> names;
  for (const Layout& layout : sweep_layouts(4, 2, 3)) {
    if (!layout.microbatches && layout.offload == Offload::None && !layout.recompute.any())
      names.push_back(to_string(layout));
    EXPECT_EQ(layout.ranks(), 4);
  }
  EXPECT_EQ(names, (std::vector<std::string>{"dp=4", "dp=2,pp=2", "dp=2,tp=2",
                                             "dp=2,tp=2,split-grains=0-1,replicate=2", "tp=2,pp=2",
                                             "tp=2,pp=2,split-grains=0-1,replicate=2"}));
}

}  // namespace
}  // namespace isotrain
