#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/builder.h"
#include "tests/backend/reference.h"

namespace isotrain {

/// One layer, and what it must compute from its inputs followed by its weights, and then by its
/// constants: the parameters of a layer named "frozen".
struct OpCase {
  std::string name;
  std::vector<Shape> inputs;
  std::function<ValueId(Builder&, const std::vector<ValueId>&)> build;
  std::function<reference::Tensor(const std::vector<reference::Tensor>&)> expected;
  bool without_ties = false;      ///< no two pixels of a 3x3 window may be equal
  float deviation = 1;            ///< of the random arguments
  std::vector<float> bends = {};  ///< where it has no derivative, so that no argument may lie there
};

/// The table that runs on every backend, in every precision. Most ops have a case with an odd width
/// and one with a width that suits vectors.
const std::vector<OpCase>& op_cases();

/// Its part with the primitives, and with the layers that are built of them.
std::vector<OpCase> primitive_cases();

}  // namespace isotrain
