#pragma once

#include "base/subprocess.h"
#include "config/layout.h"
#include "io/run_files.h"
#include "tools/check/verdict.h"

namespace isotrain {

/// Starts runs of one job.
struct Launcher {
  /// A command such as "srun"; empty for mpirun. "{ranks}" in it stands for the rank count.
  /// Without that, "-n N" is appended. Quotes are a shell's.
  std::string command;
  /// Replay all ranks in one process instead.
  bool in_one_process = false;
  /// The flags that all runs share: those of the job and its device, and the rest.
  std::vector<std::string> job_flags = {};
  std::vector<std::string> flags = {};
  bool traces = false;

  /// The words that start one of the binaries on real ranks.
  std::vector<std::string> start_of(const char* program, int ranks) const;
  /// The shared flags that start with one of `prefixes`.
  std::vector<std::string> flags_like(std::initializer_list<std::string_view> prefixes) const;
  std::vector<std::string> command_line(const Layout& layout, const Path& folder) const;

  /// Runs a layout to its end, with its log and its output in `folder`.
  CheckedRun run(const Layout& layout, const Path& folder) const;
};

Option launcher_option(Launcher& launcher);

/// Runs a command that may start with mpirun, and returns its exit status. A launcher that outlives
/// ranks which have stalled is ended, and the status is then `kExitFailed`.
int launch(const std::vector<std::string>& words, const Path& output,
           Captured captured = Captured::Both);

/// The line in which a run gave its reason for failing, in brackets; "" if there is none.
std::string error_line(const Path& output);

/// "dp2-tp2", with a digest after it where another of `all` would have the same name.
std::string folder_name(const Layout& layout, const std::vector<Layout>& all);

}  // namespace isotrain
