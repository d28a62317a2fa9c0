#include "base/subprocess.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "base/errors.h"
#include "base/stopping.h"

namespace isotrain {

int run_program(std::vector<std::string> command, const Path& output,
                std::vector<std::string> defaults, Captured captured,
                const std::function<bool()>& gives_up) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  std::vector<char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) variables.push_back(*variable);
  for (std::string& setting : defaults) {
    const std::string name = setting.substr(0, setting.find('='));
    if (std::getenv(name.c_str()) == nullptr) variables.push_back(setting.data());
  }
  variables.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, output.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0666);
  if (captured == Captured::Both)
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  // At the terminal's Ctrl-C, mpirun would end its ranks before they had saved anything.
  const bool has_group = StopScope::token().stop_possible();
  if (has_group) posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const int error = posix_spawnp(&child, command.at(0).c_str(), &actions, &attributes,
                                 arguments.data(), variables.data());
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) {
    refuse("cannot start {}: {}; install it or put it on PATH", command[0],
           std::generic_category().message(error));
  }

  const std::stop_callback stop(StopScope::token(), [child] { ::kill(child, SIGUSR1); });
  const std::jthread guard([&](const std::stop_token& ended) {
    while (gives_up && sleep_unless(ended, std::chrono::seconds(1))) {
      if (gives_up()) ::kill(has_group ? -child : child, SIGKILL);
    }
  });
  int status = 0;
  while (::waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail("lost track of {}", command[0]);
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace isotrain
