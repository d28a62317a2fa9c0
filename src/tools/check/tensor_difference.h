#pragma once

#include <span>
#include <string>

#include "base/integers.h"

namespace isotrain {

/// Adds up how two tensors of one shape differ, piece by piece.
class TensorDifference {
 public:
  struct Piece {
    std::string_view dtype;  ///< as safetensors spells it
    std::span<const std::byte> bytes;
  };

  /// Elements of one type differ if their bits do, and others if their values do.
  void add(const Piece& reference, const Piece& other);

  int64_t elements() const { return elements_; }
  int64_t differing() const { return differing_; }
  /// "element 1 is 0.5 against 0.25", of the first that differs.
  const std::string& example() const { return example_; }
  /// The norm of the difference over the larger norm. It is infinite where only one element is
  /// finite, and where integers or numbers of 8 bits differ.
  double distance() const;

 private:
  int64_t elements_ = 0;
  int64_t differing_ = 0;
  std::string example_;
  double reference_squares_ = 0;
  double other_squares_ = 0;
  double error_squares_ = 0;
};

}  // namespace isotrain
