#include "backend/cuda/any_type.cuh"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/primitives/gather.h"

namespace isotrain::cuda {

namespace {

void run_gather(const Gather& op, const Call& call) {
  const Tiles tiles(call);
  const GatherSize size(tiles.input(0), tiles.input(1), tiles.output(0));
  const Divisor in_sample(size.tables * size.picks);
  const Divisor picks(size.picks);
  const AnyInput table(tiles, 0);
  const auto indices = tiles.in(1);
  const AnyOutput y(tiles, 0);
  const float missing = op.missing();
  for_each_pack<1>(tiles, tiles.output(0), [=] __device__(int pick, int column) {
    const auto [sample, own] = in_sample.divide(pick);
    const int64_t start =
        size.start(sample, picks.divide(own).quotient, indices[sample * size.index_stride + own]);
    y.write(pick * size.width + column, Floats<1>{start < 0 ? missing : table[start + column]});
  });
}

/// A thread has one column of one table, and so adds its terms in their order.
void run_scatter(const Scatter& op, const Call& call) {
  const Tiles tiles(call);
  const Shape& shape = tiles.output(0);
  const GatherSize size(shape, tiles.input(1), tiles.input(0));
  const AnyInput dy(tiles, 0);
  const auto indices = tiles.in(1);
  const AnyOutput dx(tiles, 0);
  Workspace workspace = tiles.workspace(op);
  const Tiled<float> sums = tiles.take(workspace, shape.elements());
  const int64_t samples_of_each = size.samples / shape.n;
  for_each_pack<1>(
      tiles, {.n = shape.n * shape.h, .c = shape.c}, [=] __device__(int number, int column) {
        const int64_t table = number % size.tables;
        const int64_t first = number * size.rows * size.width + column;
        for (int64_t row = 0; row < size.rows; ++row) sums[first + row * size.width] = 0;
        for (int64_t term = 0; term < samples_of_each * size.picks; ++term) {
          const int64_t sample = number / size.tables + term / size.picks;
          const int64_t own = table * size.picks + term % size.picks;
          const int64_t start =
              size.start(sample, table, indices[sample * size.index_stride + own]);
          if (start >= 0)
            sums[start + column] +=
                dy[(sample * size.tables * size.picks + own) * size.width + column];
        }
        for (int64_t row = 0; row < size.rows; ++row)
          dx.write(first + row * size.width, Floats<1>{sums[first + row * size.width]});
      });
}

}  // namespace

void add_gather(KernelTable& table) {
  table.add(run_gather);
  table.add(run_scatter);
}

}  // namespace isotrain::cuda
