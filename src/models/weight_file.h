#pragma once

#include "models/architecture.h"
#include "models/stored_tensors.h"

namespace isotrain {

/// A model's stored weights, under the names of timm, transformers or torchvision.
class WeightFile {
 public:
  WeightFile(const Path& path, ArchitecturePtr architecture, int input_rules = kLatestInputRules);

  Naming naming() const { return naming_; }
  std::optional<int> channels() const;
  std::optional<int> classes() const;
  uint64_t fingerprint() const { return file_.fingerprint(); }

  /// Lets a stem of three channels and a ViT's position embedding serve for another input.
  void adapt_to(const Shape& image) { image_ = image; }

  /// Refuses a file with a tensor missing, left over or of the wrong shape. The classifier alone
  /// may be absent or of another size. Returns a notice for each tensor that is adapted.
  std::vector<std::string> require_match(const Network& network) const;

  /// A parameter's logical value, or nothing for a classifier that does not fit.
  std::optional<std::vector<float>> read(const Parameter& parameter) const;

 private:
  using Tensor = StoredTensors::Tensor;

  /// Where a parameter is stored: in several tensors, or in one of several equal parts of one.
  struct Source {
    std::vector<std::string> names;
    int64_t part = 0, parts = 1;
  };

  Source source_of(const std::string& parameter) const;
  std::string stem_weight() const { return architecture_->stem() + ".weight"; }
  const Tensor* find(const std::string& parameter) const;
  bool needs_new_head(const Parameter& parameter) const;
  std::optional<Adaptation> adaptation(const Parameter& parameter) const;

  StoredTensors file_;
  std::optional<Shape> image_;
  ArchitecturePtr architecture_;
  Naming naming_ = Naming::Timm;
};

/// Writes all parameters, asking `value_of` for each in turn. `updates` is how often the running
/// statistics have moved, unless they are frozen.
void write_weights(const Path& path, const Architecture& architecture, Naming naming,
                   const Network& network, int64_t updates,
                   const std::function<std::vector<float>(int)>& value_of);

}  // namespace isotrain
