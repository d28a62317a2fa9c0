#include "ir/optim/orthogonalize.h"

#include <fmt/format.h>

#include "ir/scratch/product.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

bool is_orthogonalized(const Parameter& parameter) {
  const std::vector<int64_t>& dims = parameter.dims;
  if (!parameter.trains() || dims.size() < 2 || dims[0] == 1 || dims[1] == 1) return false;
  const int64_t columns = parameter.shape.elements() / dims[0];
  const auto [shorter, longer] = std::minmax(dims[0], columns);
  return shorter >= 4 && longer <= 128 * shorter;
}

float Orthogonalize::Arrangement::gain() const {
  return static_cast<float>(0.2 * std::sqrt(static_cast<double>(std::max(rows, columns))));
}

Orthogonalize::Arrangement Orthogonalize::arrange(const Signature& tiles) const {
  Arrangement whole;
  for (const Shape& slice : tiles.inputs) {
    const Shape part = as_rows(slice);
    const bool beside = cut == CutAxis::Columns;
    whole.starts.push_back(beside ? whole.columns : whole.rows * part.c);
    whole.rows = beside ? part.n : whole.rows + part.n;
    whole.columns = beside ? whole.columns + part.c : part.c;
  }
  return whole;
}

std::string Orthogonalize::describe() const {
  return fmt::format("orthogonalize {} e{}{}", cut == CutAxis::Columns ? "columns" : "rows",
                     epsilon, tf32 ? " tf32" : "");
}

double Orthogonalize::flops(const Signature& tiles) const {
  const Arrangement whole = arrange(tiles);
  const auto side = static_cast<double>(whole.side());
  return kNewtonSchulzSteps.size() * 2 * side *
         (2 * static_cast<double>(whole.rows * whole.columns) + side * side);
}

int64_t Orthogonalize::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  // Two of the matrix, two of its Gram matrix, the rows' norms, and the products' own.
  const Orthogonalize::Arrangement whole = arrange(tiles);
  const auto floats = [](int64_t count) { return round_up(flat(count).bytes(), 256); };
  const int64_t longer = std::max(whole.rows, whole.columns);
  return 2 * floats(whole.rows * whole.columns) + 2 * floats(whole.side() * whole.side()) +
         floats(2 * whole.rows + 2) +
         (device == DeviceKind::Cuda
              ? library_workspace(tiles.inputs[0].bytes())
              : round_up(ProductScratch({longer, longer, longer}).bytes(), 64));
}

GpuPasses Orthogonalize::gpu_passes(const OperandBytes& on) const {
  const int64_t matrix = on.all_in(on.inputs());
  const int64_t gram = flat(arrange(on.tiles()).side()).bytes() * arrange(on.tiles()).side();
  const auto steps = std::ssize(kNewtonSchulzSteps);
  return {on.inputs() + 4 + 5 * steps + on.outputs(),
          7 * matrix + steps * (6 * matrix + 7 * gram) + 2 * on.all_out(on.outputs())};
}

}  // namespace isotrain
