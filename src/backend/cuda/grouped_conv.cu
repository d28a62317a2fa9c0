#include "backend/common/grouped_conv.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"

namespace isotrain::cuda {

namespace {

template <class T>
struct Expand {
  static void run(void* stream, BlockDiagonal blocks, const Shape& shape, const std::byte* from,
                  std::byte* to) {
    const auto* grouped = reinterpret_cast<const T*>(from);
    auto* dense = reinterpret_cast<T*>(to);
    for_each_pack<1>(stream, shape, [=] __device__(int row, int column) {
      const int within = column - blocks.first_column(row);
      const bool inside = within >= 0 && within < blocks.group;
      const float value = inside ? load<1>(grouped + (row * blocks.group + within))[0] : 0.0F;
      store<1>(dense + (row * blocks.channels + column), [&](int /*only*/) { return value; });
    });
  }
};

template <class T>
struct Shrink {
  static void run(void* stream, BlockDiagonal blocks, const Shape& shape, const std::byte* from,
                  std::byte* to) {
    const auto* dense = reinterpret_cast<const T*>(from);
    auto* grouped = reinterpret_cast<T*>(to);
    for_each_pack<1>(
        stream, {.n = shape.rows(), .c = blocks.group}, [=] __device__(int row, int column) {
          put_pack(
              grouped + (row * blocks.group + column),
              fetch_pack<1>(dense + (row * blocks.channels + blocks.first_column(row) + column)));
        });
  }
};

struct Copies {
  static void copy_rows(void* stream, const Shape& rows, const std::byte* from, int64_t from_stride,
                        std::byte* to, int64_t to_stride) {
    cuda::copy_rows(stream, rows, from, from_stride, to, to_stride);
  }
  static void expand(void* stream, BlockDiagonal blocks, const Shape& shape, const std::byte* from,
                     std::byte* to) {
    dispatch_type<Expand>(shape.type, stream, blocks, shape, from, to);
  }
  static void shrink(void* stream, BlockDiagonal blocks, const Shape& shape, const std::byte* from,
                     std::byte* to) {
    dispatch_type<Shrink>(shape.type, stream, blocks, shape, from, to);
  }
};

}  // namespace

void add_grouped_conv(KernelTable& table, Libraries& libraries) {
  table.add_prepared<GroupedConv>(
      [plain = table, &libraries](const GroupedConv& op, const Signature& tiles) {
        if (op.has_strips_on_gpu(tiles)) return depthwise_by_strips(op, tiles);
        const Launch direct =
            op.is_dense_on_gpu(tiles) ? Launch() : libraries.grouped_convolution(op, tiles);
        return direct ? direct : bundle_by_bundle<Copies>(op, tiles, plain, DeviceKind::Cuda);
      });
}

}  // namespace isotrain::cuda
