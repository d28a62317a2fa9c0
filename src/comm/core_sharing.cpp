#include "comm/core_sharing.h"

#include <sched.h>

#include "base/process.h"
#include "base/text.h"

namespace isotrain {

void share_cores_evenly(Transport& transport, bool may) {
  cpu_set_t allowed{};
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  const std::string own = machine_name() + ' ' + join_numbers(cores, ",");
  const std::vector<std::string> all = transport.all_gather(own);
  const int64_t sharing = std::ranges::count(all, own);
  if (!may || cores.empty() || sharing <= std::ssize(cores) || sharing % std::ssize(cores) != 0)
    return;
  const int64_t before = std::count(all.begin(), all.begin() + transport.local_ranks().begin, own);
  cpu_set_t one{};
  CPU_SET(cores[before % std::ssize(cores)], &one);
  ::sched_setaffinity(0, sizeof one, &one);
}

}  // namespace isotrain
