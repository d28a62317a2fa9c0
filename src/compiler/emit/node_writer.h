#pragma once

#include <memory>

#include "compiler/emit/microbatch.h"

namespace isotrain {

/// Emits the kernels of the compute nodes of one pass over one microbatch.
class NodeWriter {
 public:
  NodeWriter(Microbatch& microbatch, const ShardPrefetcher& prefetcher)
      : microbatch_(microbatch), prefetcher_(prefetcher) {}
  virtual ~NodeWriter() = default;

  virtual void write(const Node& node) = 0;
  virtual void finish_block() {}

 protected:
  Microbatch& microbatch() const { return microbatch_; }
  Emitter& emit() const { return microbatch_.emit(); }
  const Value& value(ValueId id) const { return microbatch_.graph().values[id]; }
  const Parameter& parameter(ValueId id) const {
    return emit().plan().network->parameters[value(id).parameter];
  }

  /// The tile of an activation, a parameter or the StepControl. Other values have no place of their
  /// own.
  std::optional<TensorView> stored_tile(const TileId& tile) const;
  TensorView control() const;

  /// What a tile of an accumulated value is added to, in the tile's shape or as one row.
  TensorView sums_of(const TileId& tile, bool keep_shape = false) const;
  TensorView faults(Range parameters, bool commute) const;
  /// The totals to which scores are added, or nothing if another TP rank counts them.
  std::optional<TensorView> totals_for(ValueId scores) const;

 private:
  Microbatch& microbatch_;
  const ShardPrefetcher& prefetcher_;
};

/// The writer for a CPU. It emits a kernel for each tile, and adds a tile to its sum while it is in
/// cache.
std::unique_ptr<NodeWriter> tile_writer(Microbatch& microbatch, const ShardPrefetcher& prefetcher);

/// The writer for a GPU. It emits one kernel for all equal tiles, and one that adds all of a
/// block's tiles to their sums.
std::unique_ptr<NodeWriter> batch_writer(Microbatch& microbatch, const ShardPrefetcher& prefetcher);

}  // namespace isotrain
