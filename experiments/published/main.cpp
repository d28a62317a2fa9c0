// Compares the simulator with data/published, or fits its figures. README.md gives the method.

#include "config/cli/command_line.h"
#include "experiments/published/checks.h"

namespace isotrain {
namespace {

constexpr const char* kProgram = "validate-simulator";

int run(int argc, char** argv) {
  std::string folder;
  const Invocation invocation = parse_command_line(
      {kProgram,
       "Compares the presets with published measurements, and fails if an error is past its bound.",
       "Examples:\n  validate-simulator\n  validate-simulator --fit measurements",
       {{"Fitting",
         {option("fit", folder, words("DIR"), "print the figures that fit the tables there")}}}},
      std::span(argv, argc));
  if (!invocation.reply.empty()) {
    fmt::print("{}", invocation.reply);
    return 0;
  }
  if (!folder.empty()) {
    fit_kernels(folder);
    fit_steps(folder);
    return 0;
  }
  Verdicts verdicts;
  check_kernels(verdicts);
  check_steps(verdicts);
  check_scaling(verdicts);
  return verdicts.conclude();
}

}  // namespace
}  // namespace isotrain

int main(int argc, char** argv) {
  return isotrain::guarded_main(isotrain::kProgram, isotrain::run, argc, argv);
}
