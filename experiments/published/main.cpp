// Compares the simulator with data/published, or fits its figures. README.md gives the method.

#include "config/cli/command_line.h"
#include "experiments/published/checks.h"

namespace isotrain {
namespace {

constexpr const char* kProgram = "validate-simulator";

int run(int argc, char** argv) {
  std::string folder;
  std::vector<std::string> files;
  bool prints_json = false;
  bool fits_libraries = false;
  const Invocation invocation = parse_command_line(
      {kProgram,
       "Compares the presets with published measurements, and fails if an error is past its bound.",
       "Examples:\n  validate-simulator\n  validate-simulator --fit measurements\n  "
       "validate-simulator --parallel runs.csv --json",
       {{"Fitting",
         {option("fit", folder, words("DIR"), "print the figures that fit the tables there"),
          option("fit-libraries", fits_libraries, on_off(),
                 "print the figures that fit the rows of --parallel")}},
        {"Language models",
         {repeated_option("parallel", files, "FILE.csv", "check only these rows"),
          option("json", prints_json, on_off(), "print a prediction for each of them, or null")}}}},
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
  if (files.empty() && (prints_json || fits_libraries))
    refuse("--json and --fit-libraries need rows; add --parallel FILE.csv");
  std::vector<Row> rows;
  for (const std::string& file : files)
    std::ranges::move(read_rows(file), std::back_inserter(rows));
  if (prints_json) fmt::print("{}\n", parallel_json(rows));
  if (fits_libraries) fit_parallel(rows);
  if (prints_json || fits_libraries) return 0;
  Verdicts verdicts;
  check_parallel(files.empty() ? published_rows("parallel.csv") : rows, verdicts);
  if (!files.empty()) return verdicts.conclude();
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
