#include <cstring>

#include "backend/common/grouped_conv.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/strided.h"

namespace isotrain::cpu {
namespace {

constexpr int64_t kFloat = sizeof(float);

struct Copies {
  static void copy_rows(void* /*stream*/, const Shape& rows, const std::byte* from,
                        int64_t from_stride, std::byte* to, int64_t to_stride) {
    cpu::copy_rows(rows.rows(), rows.c, reinterpret_cast<const float*>(from), from_stride,
                   reinterpret_cast<float*>(to), to_stride);
  }

  static void expand(void* /*stream*/, BlockDiagonal blocks, const Shape& shape,
                     const std::byte* grouped, std::byte* dense) {
    std::memset(dense, 0, shape.bytes());
    for (int row = 0; row < shape.rows(); ++row) {
      std::memcpy(dense + (row * shape.c + blocks.first_column(row)) * kFloat,
                  grouped + kFloat * row * blocks.group, blocks.group * kFloat);
    }
  }

  static void shrink(void* /*stream*/, BlockDiagonal blocks, const Shape& shape,
                     const std::byte* dense, std::byte* grouped) {
    for (int row = 0; row < shape.rows(); ++row) {
      std::memcpy(grouped + kFloat * row * blocks.group,
                  dense + (row * shape.c + blocks.first_column(row)) * kFloat,
                  blocks.group * kFloat);
    }
  }
};

}  // namespace

Launch bundled_conv(const GroupedConv& op, const Signature& tiles, const KernelTable& plain) {
  return bundle_by_bundle<Copies>(op, tiles, plain, DeviceKind::Cpu);
}

}  // namespace isotrain::cpu
