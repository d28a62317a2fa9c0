#pragma once

#include <cstddef>
#include <span>

#include "compiler/route.h"
#include "ir/shape.h"

namespace isotrain {

/// A communicating instruction with its operands resolved.
struct Payload {
  Route route;
  DType type = DType::F32;  ///< of the elements that a reduction adds
  std::span<std::byte> input;
  std::span<std::byte> output;
};

}  // namespace isotrain
