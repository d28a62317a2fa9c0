#include "compiler/verify.h"

#include "compiler/verify/checks.h"

namespace isotrain {
namespace {

/// One replica is checked for each class, so the others must really be like it.
void check_classes(const Plan& plan, const Program& program) {
  const std::vector<int>& sizes = program.batch.grains;
  int covered = 0;
  for (int replica = 0; replica < plan.mesh().dp; ++replica) {
    const int model = program.first_replica_of_class[program.class_of_replica[replica]];
    const Range own = plan.placement.grains(replica, count_of(sizes));
    const Range like = plan.placement.grains(model, count_of(sizes));
    if (own.begin != covered || !std::equal(sizes.begin() + own.begin, sizes.begin() + own.end,
                                            sizes.begin() + like.begin, sizes.begin() + like.end)) {
      reject({replica}, "its script was written for other grains than it has");
    }
    covered = own.end;
  }
  if (covered != count_of(sizes)) reject({}, "some grains belong to no replica");
}

}  // namespace

void verify(const Plan& plan) {
  for (const Program& program : plan.programs) {
    check_classes(plan, program);
    check_messages(plan, program);
    for (int rank = 0; rank < program.folded.ranks(); ++rank) {
      check_buffers(plan, program.scripts[rank], program.representative(rank));
      check_threads(plan, program.scripts[rank], program.representative(rank));
      check_deposits(plan, program, program.representative(rank));
      check_sums(plan, program, program.representative(rank));
    }
  }
}

}  // namespace isotrain
