#include "backend/cuda/any_type.cuh"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/primitives/reduce.h"

namespace isotrain::cuda {

namespace {

void run_reduce(const Reduce& op, const Call& call) {
  const Tiles tiles(call);
  const Reduce::Extents extents(call.tiles);
  const bool sums = op.kind == Reduce::Kind::Sum;
  const AnyInput x(tiles, 0);
  const AnyOutput y(tiles, 0);
  if (extents.inner == 1) {
    return for_each_row(tiles, extents.outer, [=] __device__(int64_t row, Warp warp) {
      const auto term = [&](int64_t i) { return x[row * extents.length + i]; };
      const float result =
          sums ? warp.total(extents.length, term)
               : warp.largest(extents.length, [&](int64_t i) { return Reduce::ordered(term(i)); });
      if (warp.leads()) y.write(row, Floats<1>{result});
    });
  }
  for_each(tiles, extents.outer * extents.inner, [=] __device__(int64_t at) {
    const int64_t first = at / extents.inner * extents.length * extents.inner + at % extents.inner;
    float result = sums ? 0 : -std::numeric_limits<float>::infinity();
    for (int64_t i = 0; i < extents.length; ++i) {
      const float term = x[first + i * extents.inner];
      result = sums ? result + term : std::max(result, Reduce::ordered(term));
    }
    y.write(at, Floats<1>{result});
  });
}

}  // namespace

void add_reduce(KernelTable& table) { table.add(run_reduce); }

}  // namespace isotrain::cuda
