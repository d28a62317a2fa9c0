#pragma once

#include "ir/op.h"

namespace isotrain {

struct Batched;

/// The bytes of one pass over each operand of a GPU's tile, with what is fused into its loads and
/// stores. An absent operand has none.
class OperandBytes {
 public:
  explicit OperandBytes(const Kernel& kernel);

  const Signature& tiles() const { return tiles_; }
  int inputs() const { return count_of(tiles_.inputs); }
  int outputs() const { return count_of(tiles_.outputs); }

  int64_t in(int i) const;
  int64_t out(int i) const;
  /// A second pass over an input.
  int64_t again(int i) const;
  /// The bytes of the first `count` inputs.
  int64_t all_in(int count) const { return count == 0 ? 0 : in(count - 1) + all_in(count - 1); }
  int64_t all_out(int count) const { return count == 0 ? 0 : out(count - 1) + all_out(count - 1); }

  /// One launch, with one pass over each operand.
  GpuPasses once() const { return {1, all_in(inputs()) + all_out(outputs())}; }

 private:
  const Signature& tiles_;
  const Batched* batched_;
};

}  // namespace isotrain
