#include <cstring>

#include "backend/common/formulas.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/strided.h"
#include "base/numerics/rounding.h"
#include "ir/ops/add.h"
#include "ir/ops/channels.h"
#include "ir/ops/convert.h"
#include "ir/ops/normalize.h"

namespace isotrain::cpu {
namespace {

constexpr int64_t kChunk = 1024;

/// Sums `terms` inputs from `first` on, over one chunk.
void add_tree(const Call& call, int first, int terms, int64_t offset, int64_t length, float* sum) {
  if (terms == 2) {
    const float* left = call.in(first) + offset;
    const float* right = call.in(first + 1) + offset;
    for (int64_t i = 0; i < length; ++i) sum[i] = left[i] + right[i];
    return;
  }
  std::array<float, kChunk> right;
  add_tree(call, first, terms / 2, offset, length, sum);
  add_tree(call, first + terms / 2, terms / 2, offset, length, right.data());
  round_to(call.stored, std::span(sum, length));
  round_to(call.stored, std::span(right.data(), length));
  for (int64_t i = 0; i < length; ++i) sum[i] += right[i];
}

void add(const Add& /*op*/, const Call& call) {
  for (auto [offset, end] = call.at.part.of(call.tiles.outputs[0].elements(), 16); offset < end;
       offset += kChunk) {
    add_tree(call, 0, call.inputs(), offset, std::min(kChunk, end - offset), call.out(0) + offset);
  }
}

void convert(const Convert& /*op*/, const Call& call) {
  const Shape& from = call.tiles.inputs[0];
  const DType type = call.tiles.outputs[0].type;
  if (from.type == type) {
    std::memcpy(call.out(0), call.in(0), from.bytes());
  } else {
    narrow(type, std::span(call.in(0), from.elements()), call.out<std::byte>(0));
  }
}

void concatenate(const Concatenate& op, const Call& call) {
  const Shape all = op.seam.as_rows(call.tiles.outputs[0]);
  const int64_t at_once = ceil_div(kChunk, all.c);
  for (auto [row, end] = call.at.part.of(all.n); row < end; row += at_once) {
    float* y = call.out(0) + row * all.c;
    for (int part = 0; part < call.inputs(); ++part) {
      const int64_t width = call.tiles.inputs[part].elements() / all.n;
      copy_rows(std::min(at_once, end - row), width, call.in(part) + row * width, width, y, all.c);
      y += width;
    }
  }
}

void take_channels(const TakeChannels& op, const Call& call) {
  const Shape part = op.seam.as_rows(call.tiles.outputs[0]);
  const int64_t width = op.seam.as_rows(call.tiles.inputs[0]).c;
  const auto [first, end] = call.at.part.of(part.rows());
  copy_rows(end - first, part.c, call.in(0) + first * width + op.first, width,
            call.out(0) + first * part.c, part.c);
}

Launch normalize(const Normalize& op, const Signature& tiles) {
  const Shape shape = tiles.inputs[0];
  std::vector<std::array<float, 256>> tables(shape.c);
  for (int64_t channel = 0; channel < shape.c; ++channel) {
    for (int pixel = 0; pixel < 256; ++pixel) {
      tables[channel][pixel] = normalized_pixel(pixel, op.mean[channel], op.stddev[channel]);
    }
  }
  return [shape, tables](const Addresses& at) {
    const auto* pixels = reinterpret_cast<const uint8_t*>(at.inputs[0]);
    auto* y = reinterpret_cast<float*>(at.outputs[0]);
    for (int64_t row = 0; row < shape.rows(); ++row) {
      for (const auto& table : tables) *y++ = table[*pixels++];
    }
  };
}

}  // namespace

void add_elementwise(KernelTable& table) {
  table.add(add);
  table.add(convert);
  table.add(concatenate);
  table.add(take_channels);
  table.add_prepared<Normalize>(normalize);
}

}  // namespace isotrain::cpu
