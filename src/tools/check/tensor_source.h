#pragma once

#include <functional>
#include <map>
#include <span>

#include "base/files.h"
#include "base/integers.h"

namespace isotrain {

/// A safetensors file, an index of shards, a checkpoint, or a folder that has one of those and no
/// log.
bool holds_only_tensors(const std::string& operand);

/// The file itself, or the one that stands for a folder.
Path tensor_file_of(const std::string& operand);

struct FiledTensor {
  using Reader = std::function<void(int64_t first_byte, std::span<std::byte> bytes)>;

  std::string dtype;  ///< as safetensors spells it
  std::vector<int64_t> dims;
  /// A checkpoint's tensor stays in memory for as long as its reader does.
  std::function<Reader()> open;
};

/// A checkpoint's weights have their plain names. If `with_state`, the rest follows under its
/// paths.
std::map<std::string, FiledTensor> list_tensors(const Path& file, bool with_state);

}  // namespace isotrain
