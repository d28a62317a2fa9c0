#include "base/memory_pool.h"

#include <fmt/format.h>

#include <fstream>

#include "base/process.h"
#include "base/text.h"

namespace isotrain {

MemoryPool own_memory_pool(const Path& root) {
  MemoryPool pool{machine_name(), machine_memory_bytes()};
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // "0::/PATH" in version 2, and "N:memory:/PATH" in version 1.
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
    const char* file = fields[1].empty() ? "memory.max" : "memory.limit_in_bytes";
    Path group;
    for (const Path& part : Path(fields[2])) {
      group /= part;
      std::int64_t limit = 0;
      if (std::ifstream(root / "sys/fs/cgroup" / fields[1] / group.relative_path() / file) >>
              limit &&
          limit < pool.bytes) {
        pool = {fmt::format("the control group {} of {}", group.string(), machine_name()), limit};
      }
    }
  }
  return pool;
}

}  // namespace isotrain
