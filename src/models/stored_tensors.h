#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/integers.h"
#include "config/job.h"

namespace isotrain {

/// The tensors of a safetensors file, of the shards that an index lists, or of a checkpoint. Unless
/// they are `verbatim`, their names are without what PyTorch's wrappers add, such as "module.".
class StoredTensors {
 public:
  struct Tensor {
    std::vector<int64_t> dims;
    std::function<std::vector<float>()> read;
    /// Only of safetensors: its type, and its bytes from some place on.
    std::string dtype = {};
    std::function<void(int64_t, std::span<std::byte>)> read_bytes = {};
  };

  /// Refuses a pickle with the command that converts it.
  explicit StoredTensors(Path path, bool verbatim = false, int input_rules = kLatestInputRules);

  const Path& path() const { return path_; }
  const std::map<std::string, Tensor>& all() const { return tensors_; }
  std::map<std::string, Tensor>& all() { return tensors_; }
  const Tensor* find(const std::string& name) const;

  /// Reads everything.
  uint64_t fingerprint() const;

 private:
  void add(const std::string& name, Tensor tensor);
  void add_safetensors(const Path& file);
  void add_shards();
  void add_checkpoint(int input_rules);

  Path path_;
  bool verbatim_;
  std::vector<Path> files_;  ///< none for a checkpoint, which holds much beside its weights
  std::map<std::string, Tensor> tensors_;
};

}  // namespace isotrain
