#include "backend/cuda/columns.cuh"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/ops/bias.h"

namespace isotrain::cuda {

namespace {

template <class T, int N>
struct SumRowsKernel {
  static void run(const SumRows& op, const Tiles& tiles) {
    const auto width = static_cast<int>(tiles.input(0).c);
    const auto x = tiles.in<T>(0);
    const Tiled<T> result = tiles.out<T>(0);
    Workspace workspace = tiles.workspace(op);
    sum_columns<1, N>(
        tiles, workspace,
        [=] __device__(int column, Lane rows, ColumnSums<1, N>& sums) {
          using Rows = Group<8, kColumnLanes>;
          rows.in_groups<Rows>(column, [&](Rows at) {
            const auto values = fetch_from_rows<N>(x.own(), width, at);
            at.for_each([&](int row) {
              const Floats<N> value = values[row].floats();
              for (int i = 0; i < N; ++i) sums[0][i] += value[i];
            });
          });
        },
        [=] __device__(int column, std::array<double, 1> sums) {
          result[column] = T(static_cast<float>(sums[0]));
        });
  }
};

}  // namespace

void add_sum_rows(KernelTable& table) { table.add(by_first_input<SumRows, SumRowsKernel>); }

}  // namespace isotrain::cuda
