#include "commands/own_ranks.h"

#include <cstdlib>
#include <fstream>
#include <future>

#include "base/signals.h"
#include "base/stopping.h"
#include "comm/launcher.h"
#include "train/run_directory.h"

namespace isotrain {
namespace {

constexpr std::string_view kPrefix = "iso-train: ";
constexpr std::chrono::milliseconds kRelayPeriod(100);

class Scratch {
 public:
  Scratch() {
    std::string name = std::filesystem::temp_directory_path() / "isotrain-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) fail("cannot make {}: {}", name, system_reason());
    folder_ = name;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  const Path& folder() const { return folder_; }

 private:
  Path folder_;
};

/// Passes a run's standard error on, up to the reason for which it has ended.
class Relay {
 public:
  explicit Relay(Path file) : file_(std::move(file)) {}

  void catch_up() {
    std::ifstream file(file_);
    file.seekg(seen_);
    for (std::string line; std::getline(file, line) && !file.eof(); seen_ = file.tellg()) {
      if (ending_.empty() && !line.starts_with(kPrefix)) {
        std::fputs((line + '\n').c_str(), stderr);
      } else {
        ending_ += line + '\n';
      }
    }
  }

  /// Without what the launcher adds, which starts with a rule. Empty if it gave none.
  std::string reason() const {
    if (ending_.empty()) return "";
    const std::string own =
        ending_.substr(0, std::min(ending_.find("\n-----"), ending_.find("\nsrun: ")))
            .substr(kPrefix.size());
    return std::string(trim(own.starts_with("error: ") ? own.substr(own.find(' ')) : own));
  }

 private:
  Path file_;
  std::streamoff seen_ = 0;
  std::string ending_;
};

}  // namespace

Options OwnRanks::options() {
  return {
      option("ranks", ranks_, integer(1, kMostRanks), "how many to start (the layout's)"),
      launcher_option(launcher_),
      option("virtual", launcher_.in_one_process, on_off(), "run them in this process, by turns")};
}

void OwnRanks::validate(const Transport& transport) const {
  if (launcher_.in_one_process && !launcher_.command.empty())
    refuse("--virtual and --launcher exclude each other; keep one");
  if (!launched_by_mpi() && transport.ranks() == 1) return;
  if (launcher_.in_one_process || !launcher_.command.empty() ||
      ranks_.value_or(transport.ranks()) != transport.ranks())
    refuse("this program is one of {} already; leave --ranks, --launcher and --virtual out",
           counted(transport.ranks(), "rank"));
}

Log OwnRanks::launch(int count, const Invocation& invocation, const RunSettings& settings,
                     bool trains) {
  const Scratch scratch;
  std::vector<std::string> words = launcher_.start_of("iso-train", count);
  const std::vector<std::string> own = invocation.settings_of(options());
  std::ranges::copy_if(invocation.settings, std::back_inserter(words),
                       [&](const std::string& flag) { return std::ranges::count(own, flag) == 0; });
  const Path out = settings.out.empty() ? scratch.folder() : Path(settings.out);
  if (settings.is_out_temporary) words.push_back("--out=" + settings.out);
  if (settings.out.empty()) {
    if (!launcher_.command.empty() || settings.resume || settings.checkpoint_every ||
        settings.stop_after)
      refuse("this run needs a folder that all of its ranks reach; add --out DIR");
    words.insert(words.end(), {"--out=" + out.string(), "--no-checkpoint"});
  }

  const Path errors = scratch.folder() / kOutputFile;
  Relay relay(errors);
  std::fflush(stdout);
  // A program of ours passes signals on. Another's asks through its token.
  std::optional<StopSignals> signals;
  if (!settings.in_library) signals.emplace();
  const std::stop_source stop;
  const std::stop_callback asked(StopScope::token(), [&] { stop.request_stop(); });
  const bool may_stop = signals || StopScope::token().stop_possible();
  std::future<int> ended = std::async(std::launch::async, [&] {
    const StopScope scope(may_stop ? stop.get_token() : std::stop_token());
    return isotrain::launch(words, errors, Captured::Errors);
  });
  while (ended.wait_for(kRelayPeriod) != std::future_status::ready) {
    relay.catch_up();
    if (signals && StopSignals::received()) stop.request_stop();
  }
  const int status = ended.get();
  relay.catch_up();
  Log log = status == 0 && trains && !settings.dry_run ? read_log(out / kLogFile) : Log();
  if (settings.is_out_temporary) remove_temporary_out(out, log.finished != 0);
  if (status == 0) return log;
  if (relay.reason().empty())
    fail("{} ended with status {}; see what it has printed", words[0], status);
  throw_failure({status, relay.reason()});
}

}  // namespace isotrain
