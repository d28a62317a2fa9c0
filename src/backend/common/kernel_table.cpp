#include "backend/common/kernel_table.h"

#include <utility>

#include "base/errors.h"

namespace isotrain {

std::byte* Workspace::take_bytes(int64_t bytes) {
  bytes = round_up(bytes, alignment_);
  if (bytes > left_bytes_) fail("a kernel needs more workspace than its op declares");
  left_bytes_ -= bytes;
  return std::exchange(next_, next_ + bytes);
}

Launch KernelTable::compile(const Kernel& kernel, DType stored) const {
  const Op& op = *kernel.op;
  const auto found = compilers_.find(typeid(op));
  if (found == compilers_.end()) fail("the backend has no kernel for {}", op.describe());
  return found->second(kernel, stored);
}

}  // namespace isotrain
