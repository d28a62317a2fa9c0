#include "tools/check/launch.h"

#include <fstream>
#include <thread>

#include "base/clock.h"
#include "base/errors.h"
#include "base/numerics/hash.h"
#include "base/pattern.h"
#include "base/process.h"
#include "base/shell_words.h"
#include "base/stopping.h"
#include "base/subprocess.h"
#include "base/text.h"
#include "config/cli/option.h"

namespace isotrain {

namespace {

/// A run that is shorter says nothing.
constexpr std::chrono::seconds kProgressPeriod(3);

/// Repeats the newest line of progress in a run's output, until it is stopped.
void relay_progress(const std::stop_token& stop, const Path& output) {
  std::streamoff seen = 0;
  while (sleep_unless(stop, kProgressPeriod)) {
    std::ifstream file(output);
    file.seekg(seen);
    std::string newest;
    for (std::string line; std::getline(file, line) && !file.eof(); seen = file.tellg()) {
      if (line.starts_with("step ") || line.starts_with("test ")) newest = line;
    }
    if (!newest.empty()) std::fputs(("      " + newest + '\n').c_str(), stderr);
  }
}

/// Ranks end soon after one has reported a stall. mpirun then waits to hear that from each host,
/// and over a link that is cut it never does.
class StallWatch {
 public:
  explicit StallWatch(Path output) : output_(std::move(output)) {}

  bool is_overdue() {
    constexpr double kLongestReportSeconds = 60;
    constexpr double kEndingSeconds = 5;
    static const Pattern kReport(R"(^iso-\w+: error: rank \d+ has waited (\d[\d.e+-]*) s )");
    std::ifstream file(output_);
    file.seekg(seen_);
    for (std::string line; !due_ && std::getline(file, line) && !file.eof(); seen_ = file.tellg()) {
      if (const Pattern::Groups found = kReport.search(line.substr(0, 100)); !found.empty())
        due_ = steady_seconds() + std::min(std::stod(found[1]), kLongestReportSeconds) +
               kEndingSeconds;
    }
    return due_ && steady_seconds() > *due_;
  }

 private:
  Path output_;
  std::streamoff seen_ = 0;
  std::optional<double> due_;
};

}  // namespace

Option launcher_option(Launcher& launcher) {
  return option("launcher", launcher.command, words("CMD"),
                "starts the ranks; {ranks} in it is their number, else -n N is appended (mpirun)");
}

std::string error_line(const Path& output) {
  for (const std::string& line : split(read_text(output), '\n')) {
    if (line.find(": error: ") != std::string::npos) return " (" + line + ")";
  }
  return "";
}

int launch(const std::vector<std::string>& words, const Path& output, Captured captured) {
  stop_if_asked();
  StallWatch watch(output);
  bool has_stalled = false;
  const int status =
      run_program(words, output, {"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"},
                  captured, [&] { return has_stalled = watch.is_overdue(); });
  if (has_stalled) return kExitFailed;
  if (status != 0 && status != kExitStopped) stop_if_asked();
  return status;
}

std::vector<std::string> Launcher::start_of(const char* program, int ranks) const {
  std::string prefix(trim(command.empty() ? "mpirun --oversubscribe --bind-to none" : command));
  if (prefix.find("{ranks}") == std::string::npos) {
    prefix += prefix.ends_with(" -n") || prefix.ends_with(" -np") ? " {ranks}" : " -n {ranks}";
  }
  std::vector<std::string> words;
  try {
    words = shell_words(replace_all(prefix, "{ranks}", std::to_string(ranks)));
  } catch (const InputError& error) {
    refuse("--launcher: {}", error.what());
  }
  words.push_back((program_folder() / program).string());
  return words;
}

std::vector<std::string> Launcher::flags_like(
    std::initializer_list<std::string_view> prefixes) const {
  std::vector<std::string> chosen = job_flags;
  chosen.insert(chosen.end(), flags.begin(), flags.end());
  std::erase_if(chosen, [&](const std::string& flag) {
    return std::ranges::none_of(prefixes,
                                [&](std::string_view prefix) { return flag.starts_with(prefix); });
  });
  return chosen;
}

std::vector<std::string> Launcher::command_line(const Layout& layout, const Path& folder) const {
  std::vector<std::string> words{(program_folder() / "iso-sim").string(), "--replay"};
  if (!in_one_process) words = start_of("iso-train", layout.ranks());
  words.insert(words.end(), job_flags.begin(), job_flags.end());
  words.insert(words.end(), flags.begin(), flags.end());
  // dp is spelled out, so that a launcher which starts the wrong number of ranks is caught.
  words.insert(words.end(),
               {"--layout=" + to_string(layout), fmt::format("--dp={}", layout.dp.value_or(1)),
                "--no-checkpoint", "--out=" + folder.string()});
  if (traces) words.push_back("--trace=" + (folder / kTraceFile).string());
  return words;
}

CheckedRun Launcher::run(const Layout& layout, const Path& folder) const {
  CheckedRun result{to_string(layout), folder / kLogFile};
  // What an earlier run has left must not stand in for this one's.
  if (std::filesystem::remove(result.log_path)) std::filesystem::remove(folder / kTraceFile);
  const std::jthread relay(relay_progress, folder / kOutputFile);
  const int status = launch(command_line(layout, folder), folder / kOutputFile);
  if (status == 0 && is_file(result.log_path)) {
    result.log = read_complete_log(result.log_path);
  } else {
    result.comparison.account =
        fmt::format("ended with status {} and no complete log{}; see {}", status,
                    error_line(folder / kOutputFile), (folder / kOutputFile).string());
  }
  return result;
}

std::string folder_name(const Layout& layout, const std::vector<Layout>& all) {
  const auto plain = [](const Layout& each) {
    return replace_all(replace_all(replace_all(to_string(each), "=", ""), ",", "-"), "/", "_");
  };
  // A file's name has at most 255 bytes.
  constexpr size_t kLongest = 200;
  const std::string name = plain(layout);
  if (std::ranges::count(all, name, plain) > 1)
    return name.substr(0, kLongest) + '-' + format_digest(hash_of(to_string(layout)));
  return name.size() <= kLongest ? name : name.substr(0, kLongest) + format_digest(hash_of(name));
}

}  // namespace isotrain
