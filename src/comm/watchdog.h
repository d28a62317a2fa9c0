#pragma once

#include <functional>
#include <memory>
#include <string>

namespace isotrain {

/// Notices when one wait of a process lasts too long. It has a thread of its own, because a call
/// into MPI, a driver or a file system may never return.
class Watchdog {
 public:
  /// Says what is being waited for: "for its samples". The watchdog's thread calls it.
  using Account = std::function<std::string()>;
  using Alarm = std::function<void(const std::string& account)>;

  /// Lives as long as the process waits for one thing. Of nested ones, the innermost counts.
  class Wait {
   public:
    Wait(Watchdog& watchdog, Account account);
    Wait(const Wait&) = delete;
    Wait& operator=(const Wait&) = delete;
    ~Wait();

   private:
    Watchdog& watchdog_;
    Account account_;
    const Account* outer_;
  };

  Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  /// From now on, `alarm` is called for the first wait that lasts `seconds`, and that wait cannot
  /// end before it returns. Time in which the whole process is suspended does not count.
  void arm(double seconds, Alarm alarm);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace isotrain
