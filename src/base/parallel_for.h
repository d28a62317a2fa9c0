#pragma once

#include <cstdint>
#include <functional>

namespace isotrain {

/// Calls `work(i)` for each i below `count`, on up to `threads` new threads, which heed the
/// caller's `StopScope`. Throws what a call has thrown, once all threads have ended.
void parallel_for(std::int64_t count, int threads, const std::function<void(std::int64_t)>& work);

}  // namespace isotrain
