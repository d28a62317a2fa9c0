#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/integers.h"

namespace isotrain {

struct TensorInfo {
  std::string name;
  std::string dtype;  ///< as the format spells it: "F32"
  std::vector<int64_t> dims;
  int64_t first_byte = 0;  ///< in the file; set by the reader
};

/// 0 for an unknown type.
int64_t element_bytes(std::string_view dtype);

/// Checks a file's header when it is opened, and reads tensors when they are asked for.
class SafetensorsReader {
 public:
  explicit SafetensorsReader(Path path);

  const Path& path() const { return path_; }
  const std::vector<TensorInfo>& tensors() const { return tensors_; }
  const TensorInfo* find(std::string_view name) const;

  /// Converts from F64, F32, F16 or BF16.
  std::vector<float> read(std::string_view name) const;
  /// Some of a tensor's bytes, as they are stored.
  void read_bytes(const TensorInfo& tensor, int64_t first, std::span<std::byte> bytes) const;

 private:
  Path path_;
  std::vector<TensorInfo> tensors_;  ///< ordered by name
};

using ByteSink = std::function<void(std::span<const std::byte>)>;

/// Writes the header, then has `write_data` supply the bytes of all tensors in order, so that they
/// need not be in memory together.
void write_safetensors(const Path& path, const std::vector<TensorInfo>& tensors,
                       const std::function<void(const ByteSink&)>& write_data);

}  // namespace isotrain
