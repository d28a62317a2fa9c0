#pragma once

#include "experiments/published/rows.h"
#include "sim/study/study.h"

namespace isotrain {

/// A published run of a language model, planned as its library would run it.
/// experiments/parallel/README.md lists the columns.
class ParallelRow {
 public:
  /// Throws an InputError for one that cannot be expressed.
  explicit ParallelRow(const Row& row);

  const Plan& plan() const { return study_.plan(); }
  const Cluster& cluster() const { return study_.cluster(); }
  /// With the figures of another library, but all that the row itself says.
  Assumptions assumptions(const Library* fitted = nullptr) const;
  Prediction predict() const {
    return simulate(plan(), study_.work().job, cluster(), assumptions());
  }

 private:
  std::string attention_;
  bool is_known_;
  Study study_;
};

/// The library by whose rules a row is planned: Megatron-LM, for one that is not known.
LibraryName library_of(const Row& row);

/// Whether it was timed, and is marked neither as an outlier nor for a slow network.
bool is_scored(const Row& row);

/// A fit takes about half of the groups of a library that it knows, by their names alone.
bool may_be_fitted(const Row& row);

}  // namespace isotrain
