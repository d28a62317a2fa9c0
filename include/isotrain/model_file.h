#pragma once

#include <memory>
#include <string>
#include <vector>

#include "isotrain/net.h"

namespace isotrain {

/// A model as data: a list of layers, with or without weights. docs/model-file.md has the format.
/// A file that cannot be computed throws an InputError.
class ModelFile {
 public:
  using Weights = decltype(ModelDefinition::start);

  /// Reads the file's JSON, and finds the blocks and the splits that it lacks.
  explicit ModelFile(const std::string& text, Weights weights = {});

  /// A folder with the file and perhaps its weights, or the file alone. The config.json of a gpt2
  /// or a llama stands for such a file, over sequences of `seq_len` tokens; 0 takes --seq-len's
  /// default.
  static ModelFile open(const std::string& path, int seq_len = 0);

  /// The file's JSON, with its blocks and splits.
  std::string text() const;

  /// `Loss::Custom` takes the loss that the file has.
  ModelDefinition definition(Loss loss = Loss::CrossEntropy) const;

  /// Writes a folder that the binaries take as --model.
  void save(const std::string& folder, bool overwrite = false) const;

 private:
  ModelFile() = default;

  std::shared_ptr<const ModelGraph> graph_;
  Weights weights_;
};

}  // namespace isotrain
