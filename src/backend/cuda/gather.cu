#include "backend/cuda/any_type.cuh"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/primitives/gather.h"

namespace isotrain::cuda {

namespace {

template <int N>
void gather_rows(const Gather& op, const Tiles& tiles) {
  const GatherSize size(tiles.input(0), tiles.input(1), tiles.output(0));
  const Divisor in_sample(size.tables * size.picks);
  const Divisor picks(size.picks);
  const AnyInput table(tiles, 0);
  const auto indices = tiles.in(1);
  const AnyOutput y(tiles, 0);
  const float missing = op.missing();
  for_each_pack<N>(tiles, tiles.output(0), [=] __device__(int pick, int column) {
    const auto [sample, own] = in_sample.divide(pick);
    const int64_t start =
        size.start(sample, picks.divide(own).quotient, indices[sample * size.index_stride + own]);
    y.write(pick * size.width + column,
            start < 0 ? filled<N>(missing) : table.read<N>(start + column));
  });
}

/// The terms of a scatter. Each row of the result looks through the indices for its own, and so
/// adds them in their order. Rows are counted through all tables of all samples.
class Terms {
 public:
  Terms(const Tiles& tiles, int64_t count)
      : size_(tiles.output(0), tiles.input(1), tiles.input(0)),
        count_(count),
        rows_(size_.rows),
        tables_(size_.tables),
        picks_(size_.picks),
        dy_(tiles, 0),
        indices_(tiles.in(1)) {}

  /// Notes in each row's two words how far its first term is from the end, and where its last ends.
  void find_spans(const Where& where, int64_t rows, Tiled<float> words) {
    spans_ = {reinterpret_cast<unsigned*>(words.first), words.grain_stride, words.slice_stride};
    const Terms terms = *this;
    for_each(where, 2 * rows, [=] __device__(int64_t word) { terms.spans_[word] = 0; });
    for_each(where, rows / size_.rows * count_.value(), [=] __device__(int64_t number) {
      const auto [table, term] = terms.count_.divide(static_cast<int>(number));
      const int row = terms.row_of(table, term);
      if (row < 0) return;
      atomicMax(terms.spans_ + int64_t{2} * row,
                static_cast<unsigned>(terms.count_.value() - term));
      atomicMax(terms.spans_ + int64_t{2} * row + 1, static_cast<unsigned>(term + 1));
    });
  }

  /// The first term that may be a row's, and the end of them.
  __device__ std::array<int, 2> span(int row) const {
    if (!spans_) return {0, count_.value()};
    return {count_.value() - static_cast<int>(spans_[int64_t{2} * row]),
            static_cast<int>(spans_[int64_t{2} * row + 1])};
  }

  __device__ int table_of(int row) const { return rows_.divide(row).quotient; }

  /// -1 if its index names none.
  __device__ int row_of(int table, int term) const {
    const auto [sample, own] = pick(table, term);
    const float index = indices_[sample * size_.index_stride + own];
    return size_.start(0, 0, index) < 0 ? -1 : table * rows_.value() + static_cast<int>(index);
  }

  template <size_t N>
  __device__ void add(std::array<float, N>& sum, int table, int term, int column) const {
    const auto [sample, own] = pick(table, term);
    const Floats<N> value =
        dy_.read<N>((sample * size_.tables * size_.picks + own) * size_.width + column);
    for (size_t i = 0; i < N; ++i) sum[i] += value[i];
  }

 private:
  /// A term's sample, and its place among that sample's indices.
  __device__ std::array<int, 2> pick(int table, int term) const {
    const auto [first_sample, own_table] = tables_.divide(table);
    const auto [later, within] = picks_.divide(term);
    return {first_sample + later, own_table * picks_.value() + within};
  }

  GatherSize size_;
  Divisor count_, rows_, tables_, picks_;
  AnyInput dy_;
  Tiled<const float> indices_;
  Tiled<unsigned> spans_;
};

template <int N>
void scatter_rows(const Scatter& op, const Call& call) {
  const Tiles tiles(call);
  const Shape& shape = tiles.output(0);
  const int width = narrow_count(shape.elements()) / static_cast<int>(shape.rows());
  const AnyOutput dx(tiles, 0);
  const int64_t count = Scatter::terms(call.tiles);
  Terms terms(tiles, count);
  Workspace workspace = tiles.workspace(op);
  if (Scatter::finds_spans(call.tiles))
    terms.find_spans(tiles, shape.rows(), tiles.take(workspace, 2 * shape.rows()));
  // Where each sample picks from its own table, few rows are picked twice, and the spans are short.
  if (!Scatter::finds_spans(call.tiles) || (count <= shape.w && shape.n == tiles.input(0).n)) {
    return for_each_pack<N>(tiles, shape, [=] __device__(int row, int column) {
      const int table = terms.table_of(row);
      Floats<N> sum{};
      for (auto [term, end] = terms.span(row); term < end; ++term) {
        if (terms.row_of(table, term) == row) terms.add(sum, table, term, column);
      }
      dx.write(row * width + column, sum);
    });
  }
  // A warp takes a strip of a row, and looks at 32 indices at a time.
  const Divisor strips(ceil_div(width, kWarpSize * N));
  for_each_row(tiles, shape.rows() * strips.value(), [=] __device__(int64_t number, Warp warp) {
    const auto [row, strip] = strips.divide(static_cast<int>(number));
    const int table = terms.table_of(row);
    const int column = (strip * kWarpSize + warp.lane) * N;
    Floats<N> sum{};
    for (auto [first, end] = terms.span(row); first < end; first += kWarpSize) {
      const int term = first + warp.lane;
      for (unsigned named = Warp::vote(term < end && terms.row_of(table, term) == row);
           named != 0 && column < width; named &= named - 1)
        terms.add(sum, table, first + __ffs(static_cast<int>(named)) - 1, column);
    }
    if (column < width) dx.write(row * width + column, sum);
  });
}

void run_gather(const Gather& op, const Call& call) {
  (call.tiles.outputs[0].c % 8 == 0 ? gather_rows<8> : gather_rows<1>)(op, Tiles(call));
}

void run_scatter(const Scatter& op, const Call& call) {
  (call.tiles.outputs[0].c % 8 == 0 ? scatter_rows<8> : scatter_rows<1>)(op, call);
}

}  // namespace

void add_gather(KernelTable& table) {
  table.add(run_gather);
  table.add(run_scatter);
}

}  // namespace isotrain::cuda
