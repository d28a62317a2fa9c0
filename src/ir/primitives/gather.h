#pragma once

#include "ir/operand_bytes.h"
#include "ir/primitives/symbol.h"

namespace isotrain {

/// The sizes of a gather: each of `tables` has `rows` of `width`, from which `picks` are taken.
struct GatherSize {
  GatherSize(const Shape& table, const Shape& indices, const Shape& picked);

  /// Where the row that an index names starts, among all of the table's elements; -1 if it names
  /// none.
  constexpr int64_t start(int64_t sample, int64_t table, float index) const {
    // NOLINTNEXTLINE(readability-simplify-boolean-expr): a NaN names no row
    if (!(index >= 0 && index < static_cast<float>(rows))) return -1;
    return sample * table_stride + (table * rows + static_cast<int64_t>(index)) * width;
  }

  int64_t samples, tables, rows, picks, width;
  int64_t table_stride, index_stride;  ///< from sample to sample; 0 for what all share
};

/// table, fp32 indices -> the rows that they name. An index that names none gives NaNs, or
/// zeros in a slice of a table, where it names another slice's row.
struct Gather final : ScratchlessOp {
  explicit Gather(bool from_slice = false) : of_slice(from_slice) {}

  float missing() const { return of_slice ? 0 : std::numeric_limits<float>::quiet_NaN(); }

  std::string describe() const override { return of_slice ? "gather of slice" : "gather"; }
  GpuPasses gpu_passes(const OperandBytes& on) const override {
    return {1, on.in(1) + 2 * on.out(0)};
  }
  int64_t touched_bytes(const Signature& tiles) const override {
    return tiles.inputs[1].bytes() + 2 * tiles.outputs[0].bytes();
  }
  void differentiate(Backward& backward) const override;

  bool of_slice;
};

/// dy, indices -> dtable. A row adds its terms in the order of the samples and of the indices.
struct Scatter final : Op {
  std::string describe() const override { return "scatter"; }
  int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override;

  /// How many indices could name a row.
  static int64_t terms(const Signature& tiles);
  /// With more than a few, a GPU first finds the span of those that do name it.
  static bool finds_spans(const Signature& tiles) { return terms(tiles) > 4; }
};

/// Picks rows of a matrix: the result has the axes of `indices`, and then that of a row. If `table`
/// has several matrices, `indices` has a row for each.
Symbol gather(Symbol table, Symbol indices);

/// Picks rows of the table "NAME.weight". If that is cut into slices of `unit` rows or a multiple,
/// as the classifier that shares it is, each slice picks its own, and their sum is the result.
Symbol embedding(const std::string& name, Symbol indices, int64_t rows, int64_t width,
                 int64_t unit);

/// Whether it has indices that depend on the samples, and so may be out of range.
bool takes_indices(const Graph& graph);

/// 1 for an index from 0 to below `count`, and else NaN, which as a factor fails the step.
Symbol one_if_below(Symbol indices, int64_t count);

}  // namespace isotrain
