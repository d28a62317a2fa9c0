#pragma once

#include <gtest/gtest.h>

#include "base/errors.h"
#include "base/process.h"
#include "base/subprocess.h"
#include "base/text.h"
#include "tests/harness/devices.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"

namespace isotrain {

inline const std::string kJob =
    " --model resnet8 --data fashion-mnist-sample --image-size 12 --batch-size 16 --grain 4 "
    "--steps 3"
    " --eval-samples 101 --momentum 0.9 ";

struct Outcome {
  int status;
  std::string output;
};

/// Runs the real binaries, and real MPI ranks.
class Binaries : public testing::Test {
 protected:
  /// A word that starts with "iso-" is one of the binaries.
  Outcome run(const std::string& line) const {
    std::vector<std::string> words = split(line, ' ');
    std::erase(words, "");
    for (std::string& word : words) {
      if (word.starts_with("iso-")) word = program_folder() / word;
    }
    // Open MPI jobs that start and end at once race for a shared temporary folder.
    const int status = run_program(words, folder_ / "output",
                                   {"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
                                    "OMPI_MCA_orte_tmpdir_base=" + folder_ / "mpi"});
    return {status, read_text(folder_ / "output")};
  }

  /// What precedes a command for it to find the stand-in. `settings` are more variables.
  static std::string over_stand_in(const std::string& settings = "") {
    return fmt::format("env ISOTRAIN_CUDA_PLUGIN={} {} ", stand_in_plugin(), settings);
  }

  static std::string mpirun(int ranks) {
    return fmt::format("mpirun --oversubscribe --bind-to none -np {} ", ranks);
  }

  testing::AssertionResult gives(const std::string& line, int status,
                                 std::initializer_list<std::string_view> parts) const {
    const Outcome outcome = run(line);
    const size_t first_error = outcome.output.find("error: ");
    const bool one_error =
        first_error != std::string::npos && first_error == outcome.output.rfind("error: ");
    if (outcome.status != status || (status == kExitBadInput && !one_error)) {
      return testing::AssertionFailure() << line << " gave " << outcome.status << ":\n"
                                         << outcome.output;
    }
    return mentions(outcome.output, parts);
  }

  std::string out(const std::string& name) const { return " --out " + folder_ / name + ' '; }

  TempFolder folder_;
};

}  // namespace isotrain
