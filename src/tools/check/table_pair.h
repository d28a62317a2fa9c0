#pragma once

#include <optional>

#include "io/log.h"

namespace isotrain {

/// How one tensor of a run lies against the reference's, as far as their summaries tell.
struct Gap {
  const std::string* name;
  bool differs = false;
  /// These two are shares of the tensor's scale.
  double distance = 0;
  double spread = 0;                  ///< of its replicas, in either run
  std::optional<double> factor = {};  ///< if it is a multiple of the reference's
};

/// The tensors that two tables have under one name and with one size, in the reference's order.
class TablePair {
 public:
  /// A tensor's scale is its larger norm, but at least `floor` times the norm that it would have
  /// with the table's typical element. Otherwise one that is 0 but for rounding would be far off.
  TablePair(const TensorTable& reference, const TensorTable& other, double floor = 0);

  /// Says which is the first that is not in both, if there is one.
  const std::string& mismatch() const { return mismatch_; }

  std::vector<Gap> gaps(int64_t row) const;
  /// Of all tensors together, over the larger norm. `among` may name some of them.
  double distance(int64_t row, const TensorTable* among = nullptr) const;

  struct Moves {
    double distance = 0;  ///< of the two runs' changes, over the larger
    const std::string* furthest = nullptr;
    const std::string* stuck = nullptr;  ///< the first that has changed in one run only
  };
  /// From the row before to this one. A change below `least` of its tensor counts as none.
  Moves moves(int64_t row, const TensorTable& among, double least) const;

 private:
  struct Entry;
  std::pair<Entry, Entry> entries(int64_t row, size_t pair) const;
  std::vector<size_t> pairs_among(const TensorTable* among) const;

  const TensorTable& reference_;
  const TensorTable& other_;
  double floor_;
  std::vector<std::pair<size_t, size_t>> pairs_;
  std::string mismatch_;
};

}  // namespace isotrain
