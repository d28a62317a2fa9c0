#include "compiler/verify.h"

#include "base/stopping.h"
#include "compiler/verify/checks.h"

namespace isotrain {
namespace {

/// One replica is checked for each class, so the others must really be like it.
void check_classes(const Plan& plan, const Program& program) {
  const std::vector<int>& sizes = program.batch.grains;
  int covered = 0;
  for (int dp_rank = 0; dp_rank < plan.mesh().dp; ++dp_rank) {
    const int model = program.first_replica_of_class[program.class_of_replica[dp_rank]];
    const Range own = plan.placement.grains(dp_rank, count_of(sizes));
    const Range like = plan.placement.grains(model, count_of(sizes));
    if (own.begin != covered || !std::equal(sizes.begin() + own.begin, sizes.begin() + own.end,
                                            sizes.begin() + like.begin, sizes.begin() + like.end)) {
      reject({dp_rank}, "its program was written for other grains than it has");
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
      stop_if_asked();
      check_buffers(plan, program.rank_programs[rank], program.representative(rank));
      check_threads(plan, program.rank_programs[rank], program.representative(rank));
      check_accumulations(plan, program, program.representative(rank));
      check_sums(plan, program, program.representative(rank));
    }
  }
}

}  // namespace isotrain
