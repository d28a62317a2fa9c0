#include "api/samples.h"

#include "base/errors.h"

namespace isotrain {

SampleLayout::SampleLayout(const Graph& graph, std::string (*name_of)(int)) {
  for (int number = 0; graph.input(name_of(number)) != kNoValue; ++number) {
    const ValueId id = graph.input(names_.emplace_back(name_of(number)));
    starts_.push_back(elements() + graph.values[id].tile(0, 1).elements());
  }
}

void SampleLayout::add_to(Feed& feed, std::span<const std::byte> all, int64_t first) const {
  for (size_t i = 0; i < names_.size(); ++i) {
    feed[names_[i]] = [=, each = elements(), offset = starts_[i]](int position,
                                                                  std::span<std::byte> memory) {
      const size_t start = ((first + position) * each + offset) * sizeof(float);
      std::ranges::fill(memory, std::byte{0});
      if (start < all.size()) std::ranges::copy(all.subspan(start, memory.size()), memory.begin());
    };
  }
}

ClassLabels::ClassLabels(std::span<const int> given, int64_t classes,
                         const ModelDefinition& model) {
  for (const int label : given) {
    const bool counts = label != model.ignore_index;
    if (counts && (label < 0 || label >= classes))
      refuse("the label {} is not among the model's classes, 0 to {}", label, classes - 1);
    labels.push_back(counts ? label : -1);
    if (counts) weight += model.class_weights.empty() ? 1 : model.class_weights[label];
  }
  if (weight == 0)
    refuse(
        "all labels of the batch are ignored or weigh nothing, so its loss has no mean; skip it");
}

}  // namespace isotrain
