#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"
#include "isotrain/net.h"
#include "runtime/executor.h"

namespace isotrain {

/// Inputs of a graph that a caller gives as one array, in which each sample has them in turn.
class SampleLayout {
 public:
  /// Takes those that `name_of` numbers, as far as the graph has them.
  SampleLayout(const Graph& graph, std::string (*name_of)(int));

  /// Of one sample. Each has four bytes.
  int64_t elements() const { return starts_.back(); }

  /// Adds writers of the samples from `first` on, which write zeros beyond the array's end.
  void add_to(Feed& feed, std::span<const std::byte> all, int64_t first = 0) const;

 private:
  std::vector<std::string> names_;
  std::vector<int64_t> starts_{0};
};

/// The labels of a batch, as the loss takes them.
struct ClassLabels {
  /// Refuses a label that is no class, and a batch in which none counts.
  ClassLabels(std::span<const int> given, int64_t classes, const ModelDefinition& model);

  std::vector<int> labels;  ///< -1 where one is ignored
  double weight = 0;        ///< of all that count
};

}  // namespace isotrain
