#include "base/signals.h"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace isotrain {

namespace {

std::atomic<bool>& asked_to_stop() {
  static constinit std::atomic<bool> flag = false;
  return flag;
}

void handle_with(void (*handler)(int)) {
  for (const int number : {SIGTERM, SIGUSR1, SIGINT, SIGHUP, SIGPIPE}) {
    struct sigaction action{};
    ::sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_IGN && (number == SIGINT || number == SIGHUP)) continue;
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART | (number == SIGINT ? static_cast<int>(SA_RESETHAND) : 0);
    ::sigaction(number, &action, nullptr);
  }
}

}  // namespace

StopSignals::StopSignals() {
  asked_to_stop() = false;
  handle_with([](int /*number*/) { asked_to_stop() = true; });
}

// A launcher may repeat the signal, and that must not spoil the exit status.
StopSignals::~StopSignals() { handle_with(received() ? SIG_IGN : SIG_DFL); }

bool StopSignals::received() { return asked_to_stop(); }

}  // namespace isotrain
