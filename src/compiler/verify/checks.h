#pragma once

#include <functional>

#include "base/errors.h"
#include "compiler/print.h"

namespace isotrain {

/// Every operand fits its kernel, its buffer and its arena; every read finds the data that it
/// names; and any two uses of the same bytes are ordered.
void check_buffers(const Plan& plan, const RankProgram& rank_program, const Coordinates& at);

/// Kernels on different threads that use the same bytes, one of them to write, are ordered.
void check_threads(const Plan& plan, const RankProgram& rank_program, const Coordinates& at);

/// Every tile of every sum is accumulated once.
void check_accumulations(const Plan& plan, const Program& program, const Coordinates& at);

/// Each weight is updated from its own sum, which holds all of the rank's accumulations and has
/// been reduced once over the replicas, once over the TP ranks if they split the grains, and once
/// over the stages if several use the weight.
void check_sums(const Plan& plan, const Program& program, const Coordinates& at);

/// Calls `visit(tile)` for each tile that the graph and the placement ask a rank to accumulate.
/// Grains are counted within the replica.
void for_each_owed(const Plan& plan, const Program& program, const Coordinates& at,
                   const std::function<void(const TileId&)>& visit);

/// Messages match, and all ranks reach their end.
void check_messages(const Plan& plan, const Program& program);

[[noreturn]] inline void reject(const Coordinates& at, const std::string& reason) {
  fail("the plan is faulty at {}: {}", to_string(at), reason);
}

}  // namespace isotrain
