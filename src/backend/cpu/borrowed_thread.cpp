#include "backend/cpu/borrowed_thread.h"

#include <omp.h>

#include "backend/cpu/thread_pool.h"

namespace isotrain::cpu {

BorrowedThread::BorrowedThread() : threads_(omp_get_max_threads()) {
  std::fegetenv(&arithmetic_);
  prepare_thread();
}

BorrowedThread::~BorrowedThread() {
  omp_set_num_threads(threads_);
  std::fesetenv(&arithmetic_);
}

}  // namespace isotrain::cpu
