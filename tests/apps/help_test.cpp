#include "tests/harness/binaries.h"

namespace isotrain {
namespace {

TEST_F(Binaries, HelpIsGroupedFitsAScreenAndHasExamples) {
  for (const std::string program : {"iso-train", "iso-sim", "iso-check", "iso-calibrate"}) {
    const Outcome help = run(program + " --help");
    EXPECT_EQ(help.status, 0);
    EXPECT_TRUE(
        mentions(help.output, {"Usage: " + program, "\nThe job, which decides the result:\n",
                               "\n  Optimizer\n    --opt ", "\nExample"}));
    for (const std::string& line :
         split(help.output.substr(0, help.output.find("\nExample")), '\n'))
      EXPECT_LE(line.size(), 100U) << line;
  }
}

}  // namespace
}  // namespace isotrain
