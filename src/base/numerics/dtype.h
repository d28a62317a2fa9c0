#pragma once

#include "base/integers.h"

namespace isotrain {

enum class DType : uint8_t { U8, I32, I64, F32, BF16, F16 };

constexpr bool is_16_bit(DType type) { return type == DType::BF16 || type == DType::F16; }

constexpr int64_t bytes_of(DType type) {
  if (type == DType::U8) return 1;
  if (is_16_bit(type)) return 2;
  return type == DType::I64 ? 8 : 4;
}

}  // namespace isotrain
