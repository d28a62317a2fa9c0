#include <numeric>

#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/ops/channels.h"

namespace isotrain::cuda {

namespace {

/// Strides are in bytes.
template <class Unit>
void copy_units(const Where& where, int64_t rows, int64_t row_bytes, Tiled<const std::byte> from,
                int64_t from_stride, Tiled<std::byte> to, int64_t to_stride) {
  constexpr int kBytes = sizeof(Unit);
  for_each_pack<1>(where, {.n = rows, .c = row_bytes / kBytes}, [=] __device__(int row, int unit) {
    put(reinterpret_cast<Unit*>(to + row * to_stride) + unit,
        fetch(reinterpret_cast<const Unit*>(from + row * from_stride) + unit));
  });
}

void concatenate(const Concatenate& op, const Call& call) {
  const Tiles tiles(call);
  Tiled<std::byte> y = tiles.out<std::byte>(0);
  for (int i = 0; i < tiles.inputs(); ++i) {
    const Shape part = op.seam.as_rows(tiles.input(i));
    copy_rows(tiles, part, tiles.in<std::byte>(i), part.c, y, op.seam.as_rows(tiles.output(0)).c);
    y = y.from(part.c * bytes_of(part.type));
  }
}

void take_channels(const TakeChannels& op, const Call& call) {
  const Tiles tiles(call);
  const Shape part = op.seam.as_rows(tiles.output(0));
  copy_rows(tiles, part, tiles.in<std::byte>(0).from(op.first * bytes_of(part.type)),
            op.seam.as_rows(tiles.input(0)).c, tiles.out<std::byte>(0), part.c);
}

}  // namespace

void copy_rows(const Where& where, const Shape& rows, Tiled<const std::byte> from,
               int64_t from_stride, Tiled<std::byte> to, int64_t to_stride) {
  const int64_t size = bytes_of(rows.type);
  const auto addresses =
      reinterpret_cast<std::uintptr_t>(from.first) | reinterpret_cast<std::uintptr_t>(to.first);
  const bool wide =
      addresses % 16 == 0 && std::gcd(rows.c, std::gcd(from_stride, to_stride)) * size % 16 == 0;
  const auto copy = wide ? copy_units<Pack<uint32_t, 4>> : copy_units<std::uint16_t>;
  copy(where, rows.rows(), rows.c * size, from, from_stride * size, to, to_stride * size);
}

void add_channels(KernelTable& table) {
  table.add(concatenate);
  table.add(take_channels);
}

}  // namespace isotrain::cuda
