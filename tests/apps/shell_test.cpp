#include "base/shell_words.h"
#include "tests/harness/interrupted.h"

namespace isotrain {
namespace {

/// What a shell lets its user do to the binaries.
class FromAShell : public Interrupted {};

constexpr const char* kOrder = "0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n";

TEST(ShellWords, FollowAShellsQuotes) {
  EXPECT_EQ(shell_words(R"( a 'b c'  "d \"e" f\ g '' $x)"),
            (std::vector<std::string>{"a", "b c", "d \"e", "f g", "", "$x"}));
  EXPECT_TRUE(throws([] { shell_words("a 'b"); }, {"quote"}));
}

TEST_F(FromAShell, ALauncherHasQuotes) {
  folder_.write("my launcher.sh",
                "echo \"[$1]\" > given; shift; exec mpirun --oversubscribe \"$@\"");
  ASSERT_TRUE(gives(
      shell("iso-check" + kJob +
            R"(--no-predict --layout dp=2 --out runs --launcher "sh 'my launcher.sh' 'a b'")"),
      0, {"identical"}));
  EXPECT_EQ(read_text(folder_ / "given"), "[a b]\n");
}

TEST_F(FromAShell, EveryLayoutIsRunWhateverItsScheduleIsCalled) {
  for (const char* name : {"s/a.csv", "s_a.csv", "x,pp=3.csv", "\xE9.csv"})
    folder_.write(name, kOrder);
  EXPECT_TRUE(
      gives(shell("iso-check" + kJob +
                  "--out runs --layout pp=2,schedule=s/a.csv --layout pp=2,schedule=s_a.csv"),
            0, {"All 3 runs"}));
  for (const std::string name : {"x,pp=3.csv", "\xE9.csv"}) {
    EXPECT_TRUE(gives(shell(fmt::format("iso-sim --replay {} --pp 2 --schedule {} --out one "
                                        "--overwrite && iso-report one --overwrite --out page.html",
                                        kJob, name)),
                      0, {}));
    // A log has a name that is not UTF-8 only with escapes, by which no file is found.
    EXPECT_EQ(static_cast<bool>(mentions(read_text(folder_ / "output"), {"cannot be simulated"})),
              name[0] == '\xE9');
  }
}

TEST_F(FromAShell, OutputThatCannotBeWrittenIsAnError) {
  EXPECT_TRUE(gives(shell("iso-sim --model resnet8 --cluster dgx-h100 --json > /dev/full"),
                    kExitFailed, {"No space left"}));
  ASSERT_TRUE(gives("iso-train" + kJob + out("a"), 0, {}));
  ASSERT_TRUE(gives("iso-train" + kJob + out("b"), 0, {}));
  EXPECT_TRUE(gives(shell("iso-check a b > /dev/full"), kExitFailed, {"No space left"}));
}

TEST_F(FromAShell, AFolderThatIsDeletedInMidRunIsNamedAsSuch) {
  const std::string train = "iso-train" + kJob + "--steps 1000000" + out("a");
  EXPECT_TRUE(gives(meanwhile(train, "a", "mv a gone; kill $!"), kExitFailed,
                    {"No such file or directory"}));
}

TEST_F(FromAShell, AConfigurationMayBeAPipeAndHasNoTables) {
  EXPECT_TRUE(gives(shell("echo 'steps = 2' | iso-train --model resnet8 --data synthetic "
                          "--batch-size 2 --config /dev/stdin"),
                    0, {"2/2"}));
  EXPECT_TRUE(gives("iso-train --config " + folder_.write("job.toml", "[optimizer]\nlr = 0.1\n"),
                    kExitBadInput, {"remove the heading [optimizer]"}));
}

TEST_F(FromAShell, PyTorchsOverlappedPairsAreTheirTwoActions) {
  folder_.write("v.csv",
                "0F0,0F1,3F0,(3F1;3B0)OVERLAP_F_B,3B1,0B0,0B1\n1F0,2F0,1F1,(2F1;2B0)OVERLAP_F_B,"
                "1B0,2B1,1B1\n");
  EXPECT_TRUE(gives(shell("iso-sim" + kJob + "--pp 2 --schedule v.csv --print-schedule"), 0,
                    {"3F0,3F1,3B0,3B1", "1F1,2F1,2B0,1B0"}));
}

}  // namespace
}  // namespace isotrain
