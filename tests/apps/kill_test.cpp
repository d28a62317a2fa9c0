#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <set>

#include "io/log.h"
#include "tests/harness/interrupted.h"

namespace isotrain {
namespace {

/// The `count`th time that such an event happens to a file whose name starts so.
struct Moment {
  const char* description;
  std::string_view file;
  uint32_t event;
  int count = 1;
};

/// Has the kernel stop a process at each such event in a folder, so that none is overrun.
class Tripwire {
 public:
  Tripwire(const Path& folder, pid_t pid, const Moment& moment) : pid_(pid), moment_(moment) {
    if (::inotify_add_watch(descriptor_, folder.c_str(), moment.event) < 0)
      fail("cannot watch {}", folder.string());
    ::fcntl(descriptor_, F_SETFL, O_ASYNC | O_NONBLOCK);
    ::fcntl(descriptor_, F_SETOWN, pid);
    ::fcntl(descriptor_, F_SETSIG, SIGSTOP);
  }
  Tripwire(const Tripwire&) = delete;
  Tripwire& operator=(const Tripwire&) = delete;
  ~Tripwire() { ::close(descriptor_); }

  /// Lets the process go on until the moment, and leaves it stopped. False if it ends first.
  bool run() {
    alignas(inotify_event) std::array<char, 4096> events{};
    do {
      pollfd ready{descriptor_, POLLIN, 0};
      ::poll(&ready, 1, 50);
      const ssize_t length = ::read(descriptor_, events.data(), events.size());
      for (ssize_t at = 0; at < length;) {
        const auto* event = reinterpret_cast<const inotify_event*>(&events[at]);
        if (event->len > 0 && std::string_view(event->name).starts_with(moment_.file) &&
            --moment_.count == 0)
          return true;
        at += static_cast<ssize_t>(sizeof(inotify_event) + event->len);
      }
    } while (::kill(pid_, SIGCONT) == 0);
    return false;
  }

 private:
  int descriptor_ = ::inotify_init1(IN_CLOEXEC);
  pid_t pid_;
  Moment moment_;
};

class Kill : public Interrupted {
 protected:
  /// Kills one of two ranks when the root has reached a moment in the folder "b".
  void kill_at(const std::string& command, int victim, const Moment& moment) {
    SCOPED_TRACE(fmt::format("rank {}, {}", victim, moment.description));
    std::filesystem::create_directory(folder_ / "b");
    std::unique_ptr<Tripwire> tripwire;
    Ranks ranks = launch(2, command, [&](const std::vector<pid_t>& pids) {
      tripwire = std::make_unique<Tripwire>(folder_ / "b", pids[0], moment);
    });
    ASSERT_TRUE(tripwire->run()) << ranks.outcome.get().output;
    tripwire.reset();
    ::kill(ranks.pids[victim], SIGKILL);
    if (victim != 0) ::kill(ranks.pids[0], SIGCONT);
    const Outcome outcome = ranks.outcome.get();
    EXPECT_NE(outcome.status, 0) << outcome.output;
    EXPECT_TRUE(all_end(ranks.pids));
  }

  std::set<std::string> files_in(const std::string& name) const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(folder_ / name))
      names.insert(entry.path().filename());
    return names;
  }
};

TEST_F(Kill, OfEitherRankAtEachStageOfSavingLosesNothing) {
  const std::string train =
      "iso-train" + kJob + "--steps 16 --checkpoint-every 4 --no-eval --resume ";
  ASSERT_TRUE(gives(train + out("a") + "--export " + folder_ / "a", 0, {}));

  const std::string again = train + out("b") + "--export b --trace b/trace.json --zero 3";
  kill_at(again, 0, {"in the first log", "log.h5.", IN_CREATE});
  constexpr std::string_view kPartial = "checkpoint.partial.h5";
  const std::vector<std::pair<int, Moment>> kills{
      {1, {"between two steps", "trace.json", IN_MOVED_TO}},
      {0, {"in the first checkpoint", kPartial, IN_MODIFY, 20}},
      {0, {"in the checkpoint after a whole one", kPartial, IN_CREATE, 2}},
      {1, {"while the root gathers tensors", kPartial, IN_MODIFY, 20}},
      {0, {"before a checkpoint is sealed", kPartial, IN_CLOSE_WRITE}},
      {0, {"between the two renames", "checkpoint.previous.h5", IN_MOVED_TO}},
      {0, {"in the last log", "log.h5.", IN_CREATE, 2}},
      {0, {"in the export", ".b.partial", IN_CREATE}}};
  for (const auto& [victim, moment] : kills) {
    kill_at(again, victim, moment);
    EXPECT_EQ(read_log(folder_ / "b/log.h5").planned_steps, 16) << moment.description;
  }

  ASSERT_TRUE(gives(shell(train + out("b") + "--export b"), 0, {"has finished"}));
  EXPECT_TRUE(same_logs("a", "b"));
  EXPECT_TRUE(read_text(folder_ / "a/model.safetensors") ==
              read_text(folder_ / "b/model.safetensors"));
  std::filesystem::remove(folder_ / "b/trace.json");
  EXPECT_EQ(files_in("b"), files_in("a"));
}

TEST_F(Kill, InAnOverwritingExportLeavesTheOldModelOrTheNewOne) {
  const std::string train = "iso-train" + kJob + "--steps 0 --no-eval --overwrite --export ";
  const auto model_in = [&](const std::string& name) {
    return read_text(folder_ / (name + "/config.json")) +
           read_text(folder_ / (name + "/model.safetensors"));
  };
  ASSERT_TRUE(gives(train + folder_ / "b/m --num-classes 11", 0, {}));
  ASSERT_TRUE(gives(train + folder_ / "new --num-classes 12", 0, {}));
  const std::string old = model_in("b/m");

  const std::string again = train + folder_ / "b/m --num-classes 12";
  kill_at(again, 0, {"before the new files", ".m.partial", IN_CREATE});
  EXPECT_TRUE(model_in("b/m") == old);
  kill_at(again, 0, {"at the first change of the folder", "m", IN_MOVED_TO});
  EXPECT_TRUE(model_in("b/m") == model_in("new"));
}

TEST_F(Kill, InTheMiddleOfAStepEndsAllOtherRanks) {
  const std::string train = "iso-train" + kJob + "--steps 1000000 --tp 2 --pp 2" + out("a");
  Ranks ranks = launch(4, train);
  EXPECT_TRUE(eventually([&] { return mentions(read_text(folder_ / "output"), {"step 1/"}); }));
  ::kill(ranks.pids[2], SIGKILL);
  EXPECT_NE(ranks.outcome.get().status, 0);
  EXPECT_TRUE(all_end(ranks.pids));
  EXPECT_EQ(read_log(folder_ / "a/log.h5").finished, 0);
}

}  // namespace
}  // namespace isotrain
