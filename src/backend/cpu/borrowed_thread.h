#pragma once

#include <cfenv>

#include "backend/cpu/thread_pool.h"

namespace isotrain::cpu {

/// While it lives, a caller's thread has the rounding that kernels expect. It gets its own back
/// afterwards.
class BorrowedThread {
 public:
  BorrowedThread() {
    std::fegetenv(&arithmetic_);
    prepare_thread();
  }
  BorrowedThread(const BorrowedThread&) = delete;
  BorrowedThread& operator=(const BorrowedThread&) = delete;
  ~BorrowedThread() { std::fesetenv(&arithmetic_); }

 private:
  std::fenv_t arithmetic_{};
};

}  // namespace isotrain::cpu
