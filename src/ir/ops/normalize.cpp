#include "ir/ops/normalize.h"

#include <fmt/format.h>

namespace isotrain {

std::string Normalize::describe() const {
  std::string text = "normalize";
  for (size_t i = 0; i < mean.size(); ++i) text += fmt::format(" {}/{}", mean[i], stddev[i]);
  return text;
}

ValueId normalize(Builder& b, ValueId pixels, const Normalize& op) {
  return b.apply(make_op<Normalize>(op), {pixels},
                 {b.like(pixels, [&](Shape& tile) { tile.type = b.options().type; })});
}

}  // namespace isotrain
