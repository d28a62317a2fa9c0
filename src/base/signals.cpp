#include "base/signals.h"

#include <atomic>
#include <initializer_list>

#include "base/stopping.h"

namespace isotrain {

namespace {

std::atomic<bool>& asked_to_stop() {
  static constinit std::atomic<bool> flag = false;
  return flag;
}

void handle(int number, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | (number == SIGINT ? static_cast<int>(SA_RESETHAND) : 0);
  ::sigaction(number, &action, nullptr);
}

void ask_to_stop(int /*number*/) { asked_to_stop() = true; }

}  // namespace

StopSignals::StopSignals(bool as_guest) : as_guest_(as_guest) {
  for (const int number : {SIGTERM, SIGUSR1, SIGINT, SIGHUP, SIGPIPE}) {
    struct sigaction before{};
    ::sigaction(number, nullptr, &before);
    if (before.sa_handler == ask_to_stop) continue;  // another run in this process has it
    if (before.sa_handler == SIG_IGN && (number == SIGINT || number == SIGHUP)) continue;
    if (as_guest && number != SIGTERM && number != SIGUSR1) continue;
    borrowed_.emplace_back(number, before);
    handle(number, ask_to_stop);
  }
}

StopSignals::~StopSignals() {
  if (borrowed_.empty()) return;
  const bool stopped = asked_to_stop().exchange(false);
  for (const auto& [number, before] : borrowed_) {
    // A launcher may repeat the signal, and that must not spoil the exit status.
    if (stopped && !as_guest_) {
      handle(number, SIG_IGN);
    } else {
      ::sigaction(number, &before, nullptr);
    }
  }
}

bool StopSignals::received() { return asked_to_stop() || StopScope::token().stop_requested(); }

}  // namespace isotrain
