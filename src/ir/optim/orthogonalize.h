#pragma once

#include <array>

#include "ir/op.h"
#include "ir/operand_bytes.h"
#include "ir/parameter.h"

namespace isotrain {

/// By timm's rule: a weight of at least 4 rows and columns that is not very oblong.
bool is_orthogonalized(const Parameter& parameter);

/// Each step of the Newton-Schulz iteration is x = a x + (b g + c g g) x, with g = x x'. These are
/// timm's "quintic" coefficients.
struct NewtonSchulzStep {
  float a, b, c;
};
inline constexpr std::array<NewtonSchulzStep, 5> kNewtonSchulzSteps{{{4.0848F, -6.8946F, 2.9270F},
                                                                     {3.9505F, -6.3029F, 2.6377F},
                                                                     {3.7418F, -5.5913F, 2.3037F},
                                                                     {2.8769F, -3.1427F, 1.2046F},
                                                                     {2.8366F, -3.0525F, 1.2012F}}};

/// All slices of a direction -> those of its nearest orthogonal matrix,
/// about, times 0.2 sqrt(its longer side). The order of rows and columns does not matter to that,
/// so the slices simply lie under or beside each other.
struct Orthogonalize final : Op {
  /// Where the slices lie in the whole matrix.
  struct Arrangement {
    int64_t rows = 0, columns = 0;
    std::vector<int64_t> starts = {};

    /// The side of the smaller of x x' and x' x.
    int64_t side() const { return std::min(rows, columns); }
    float gain() const;
  };

  Orthogonalize(CutAxis along, double least_norm, bool in_tf32)
      : cut(along), epsilon(least_norm), tf32(in_tf32) {}

  /// A slice as rows of the matrix.
  static Shape as_rows(const Shape& slice) {
    return {.n = slice.n, .c = slice.elements() / slice.n};
  }
  Arrangement arrange(const Signature& tiles) const;
  std::string describe() const override;
  int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override;
  double flops(const Signature& tiles) const override;
  bool multiplies_in_tf32() const override { return tf32; }

  CutAxis cut;
  double epsilon;
  bool tf32;
};

}  // namespace isotrain
