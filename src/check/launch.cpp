#include "check/launch.h"

#include "exec/run.h"
#include "numerics/hash.h"
#include "support/process.h"

namespace isotrain {
namespace {

void add_mixes(Layout layout, int blocks, bool shares_weights, std::vector<Layout>& layouts) {
  const Layout plain = layout;
  using Kind = PipelineSchedule::Kind;
  const auto add = [&](int zero, Kind schedule) {
    if (layout.dp > 1) layout.zero = zero;
    if (layout.pp > 1) layout.schedule = {schedule};
    layouts.push_back(layout);
  };
  layouts.push_back(layout);

  layout.microbatches = layout.pp > 1 ? 2 : 1;
  add(0, Kind::GPipe);

  layout.microbatches.reset();
  layout.offload = Offload::Optimizer;
  add(2, Kind::ZeroBubble);

  layout.offload = layout.dp > 1 ? Offload::None : Offload::All;
  layout.recompute.all = true;
  add(3, 2 * layout.pp <= blocks ? Kind::Interleaved : Kind::OneFOneB);
  if (layout.tp == 1 || shares_weights) return;
  Layout mixed = plain;
  for (int block = 0; block < blocks; ++block) {
    if (block % 4 < 3)
      (block % 4 < 2 ? mixed.split_grains : mixed.replicate).blocks.push_back(block);
  }
  layouts.push_back(mixed);
}

}  // namespace

std::vector<Layout> sweep_layouts(int ranks, int max_tp, int blocks, bool shares_weights) {
  std::vector<Layout> layouts;
  for (int tp = 1; tp <= max_tp; tp *= 2) {
    for (int pp = 1; pp <= blocks; ++pp) {
      if (ranks % (tp * pp) != 0) continue;
      Layout layout;
      layout.dp = ranks / (tp * pp);
      layout.tp = tp;
      layout.pp = pp;
      add_mixes(layout, blocks, shares_weights, layouts);
    }
  }
  return layouts;
}

std::string error_line(const Path& output) {
  for (const std::string& line : split(read_text(output), '\n')) {
    if (line.find(": error: ") != std::string::npos) return " (" + line + ")";
  }
  return "";
}

int launch(const std::vector<std::string>& words, const Path& output) {
  return run_program(words, output,
                     {"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"});
}

std::vector<std::string> Launcher::start_of(const char* program, int ranks) const {
  std::string prefix(trim(command.empty() ? "mpirun --oversubscribe --bind-to none" : command));
  if (prefix.find("{ranks}") == std::string::npos) {
    prefix += prefix.ends_with(" -n") || prefix.ends_with(" -np") ? " {ranks}" : " -n {ranks}";
  }
  std::vector<std::string> words =
      split(replace_all(prefix, "{ranks}", std::to_string(ranks)), ' ');
  std::erase(words, "");
  words.push_back((program_folder() / program).string());
  return words;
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

std::string folder_name(const Layout& layout) {
  std::string name =
      replace_all(replace_all(replace_all(to_string(layout), "=", ""), ",", "-"), "/", "_");
  // A file's name has at most 255 bytes.
  constexpr size_t kLongest = 200;
  return name.size() <= kLongest ? name : name.substr(0, kLongest) + format_digest(hash_of(name));
}

}  // namespace isotrain
