#include <random>

#include "tests/harness/interrupted.h"
#include "train/checkpoint.h"

namespace isotrain {
namespace {

/// Each runs its lines of shell where "disk" is a real file system of 4 MB.
class FullDisk : public Interrupted {
 protected:
  void SetUp() override {
    std::filesystem::create_directory(folder_ / "disk");
    if (run(with_disk("true")).status != 0)
      GTEST_SKIP() << "a file system cannot be mounted here: " << read_text(folder_ / "output");
  }

  std::string with_disk(const std::string& lines) const {
    const std::string prelude = R"(
        mount -t tmpfs -o size=4m disk disk || exit
        fill() { cat /dev/zero > disk/filler 2> /dev/null; truncate -s -$1 disk/filler; }
    )";
    return "unshare --map-root-user --mount " + shell(prelude + lines);
  }
};

TEST_F(FullDisk, KeepsTheLastCheckpointAndStillExports) {
  const std::string train = "iso-train" + kJob + "--steps 8 --checkpoint-every 2 --resume ";
  ASSERT_TRUE(gives(train + out("a") + "--export " + folder_ / "a", 0, {}));
  EXPECT_TRUE(gives(with_disk(fmt::format(R"(
        {0} --out disk/b --stop-after 2 && cp disk/b/checkpoint.h5 before.h5
        fill 0; {0} --out disk/b; echo no room at all: $?
        fill 300K; {1} {0} --out disk/b --export b; echo room for the log: $?
        cmp before.h5 disk/b/checkpoint.h5 && echo kept: $(ls disk/b).
        rm disk/filler; {0} --out disk/b && cp disk/b/log.h5 b)",
                                          train, mpirun(2))),
                    0,
                    {"log.h5: No space left on device", "no room at all: 3",
                     "warning: no checkpoint was saved after step 4",
                     "error: no checkpoint was saved after step 8", "room for the log: 3",
                     "kept: checkpoint.h5 log.h5."}));
  EXPECT_TRUE(same_logs("a", "b"));
  EXPECT_TRUE(read_text(folder_ / "a/model.safetensors") ==
              read_text(folder_ / "b/model.safetensors"));
}

TEST_F(FullDisk, ThatGetsRoomAgainDoesNotEndTheRun) {
  const std::string train =
      "iso-train" + kJob + "--steps 1000000 --checkpoint-every 2 --out disk/b";
  EXPECT_TRUE(gives(with_disk(fmt::format(R"(
        fill 300K; {} > said 2>&1 &
        until grep -q 'no checkpoint was saved after step 6' said; do sleep 0.02; done
        rm disk/filler
        until [ -e disk/b/checkpoint.h5 ]; do kill -0 $! || exit; sleep 0.02; done
        kill $!; wait $!)",
                                          train)),
                    kExitStopped, {}));
}

using Damage = Interrupted;

TEST_F(Damage, ToAnyByteOfACheckpointIsFound) {
  ASSERT_TRUE(gives("iso-train" + kJob + out("a"), 0, {}));
  require_intact_checkpoint(folder_ / "a/checkpoint.h5");
  const std::string whole = read_text(folder_ / "a/checkpoint.h5");
  const auto is_found = [&](const std::string& content) {
    return throws([&] { require_intact_checkpoint(folder_.write("copy.h5", content)); },
                  {"copy.h5 is damaged"});
  };
  std::mt19937 random(1);
  std::vector<size_t> places{0, 20, 511, 512, whole.find("resnet8"), whole.size() - 1};
  while (places.size() < 30) places.push_back(random() % whole.size());
  for (const size_t place : places) {
    std::string damaged = whole;
    damaged.at(place) ^= 1;
    EXPECT_TRUE(is_found(damaged)) << place;
    EXPECT_TRUE(is_found(whole.substr(0, place))) << place;
  }
}

TEST_F(Damage, ThatHdf5WouldNotNoticeFallsBackToo) {
  const std::string train = "iso-train" + kJob + "--steps 6 --checkpoint-every 2 --resume";
  ASSERT_TRUE(gives(train + out("a"), 0, {}));
  ASSERT_TRUE(gives(train + " --stop-after 4" + out("b"), 0, {}));
  // An index of chunks that claims to be empty makes its tensor read as zeros.
  std::string damaged = read_text(folder_ / "b/checkpoint.h5");
  damaged.at(damaged.rfind(std::string("TREE\1\0\1", 7)) + 6) = 0;
  folder_.write("b/checkpoint.h5", damaged);
  EXPECT_TRUE(
      gives(train + out("b"), 0,
            {"checkpoint.h5 is damaged", "the checkpoint before it", "resuming after step 2"}));
  EXPECT_TRUE(same_logs("a", "b"));
  EXPECT_TRUE(read_text(folder_ / "b/checkpoint.damaged.h5") == damaged);
}

TEST_F(Damage, ToTheOutputDoesNotEndTheRun) {
  const std::string train = "iso-train" + kJob + "--precision fp16 --initial-loss-scale 2097152";
  EXPECT_TRUE(gives(train, 0, {"warning: "}));
  EXPECT_TRUE(gives(shell(train + " > /dev/full 2>&1"), 0, {}));
}

}  // namespace
}  // namespace isotrain
