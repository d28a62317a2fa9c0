#pragma once

#include <cfenv>

namespace isotrain::cpu {

/// While it lives, a caller's thread has the rounding and the OpenMP count that kernels expect. It
/// gets its own back afterwards.
class BorrowedThread {
 public:
  BorrowedThread();
  BorrowedThread(const BorrowedThread&) = delete;
  BorrowedThread& operator=(const BorrowedThread&) = delete;
  ~BorrowedThread();

 private:
  std::fenv_t arithmetic_{};
  int threads_;
};

}  // namespace isotrain::cpu
