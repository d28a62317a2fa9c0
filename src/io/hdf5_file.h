#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/integers.h"
#include "isotrain/error.h"

namespace isotrain {

class MissingFilter : public InputError {
 public:
  using InputError::InputError;
};

/// An HDF5 file of root attributes and arrays of float, double, int64 or uint64. Any thread may use
/// it.
class Hdf5File {
 public:
  /// A new file that is built in memory, because HDF5 cannot recover from a failed write.
  static Hdf5File in_memory();
  /// One that is too large for that. It is whole only once `close` has returned. HDF5 leaves the
  /// first `user_block_bytes` alone: none, or a power of two from 512.
  static Hdf5File create(const Path& path, int64_t user_block_bytes = 0);
  /// Opens a file for reading. Every later failure is an InputError that names the file and ends
  /// with `remedy`.
  static Hdf5File open(const Path& path, std::string remedy = "repeat the run");

  static bool recognizes(const Path& path);

  Hdf5File(const Hdf5File&) = delete;
  Hdf5File& operator=(const Hdf5File&) = delete;
  ~Hdf5File();

  const std::string& path() const { return path_; }

  void set_attribute(const char* name, int64_t value);
  void set_attribute(const char* name, const std::string& value);
  bool has_attribute(const char* name) const;
  void get_attribute(const char* name, int64_t& value) const;
  void get_attribute(const char* name, std::string& value) const;

  /// Groups are created as needed, and the data gets a checksum. Without `dims` it is one row.
  template <class T>
  void write(const std::string& name, const std::vector<T>& values,
             const std::vector<int64_t>& dims = {});

  /// All elements, whatever the shape.
  template <class T>
  void read(const std::string& name, std::vector<T>& values) const;

  struct Description {
    std::vector<int64_t> dims;
    bool unsigned_integers = false;
    int64_t element_bytes = 0;
    /// In a compressed array, the number of entries of the first axis in each chunk.
    int64_t rows_packed_together = 1;
    bool is_real = false;
  };

  bool has(const std::string& name) const;
  /// The names in a group.
  std::vector<std::string> list(const std::string& group) const;
  /// Throws a MissingFilter for an array that this HDF5 cannot decompress.
  Description describe(const std::string& name) const;

  /// Reads `count` entries along the first axis of an array of bytes.
  void read_rows(const std::string& name, int64_t first, int64_t count,
                 std::span<uint8_t> bytes) const;

  /// The bytes of a file in memory, as it stands.
  std::string image() const;
  void close();

 private:
  Hdf5File(int64_t id, std::string path, std::string remedy)
      : id_(id), path_(std::move(path)), remedy_(std::move(remedy)) {}

  /// Passes on a result that is not negative.
  template <class Result>
  Result checked(Result result, std::string_view object) const;

  int64_t id_;
  std::string path_;
  std::string remedy_;  ///< empty for a file that is being written
};

}  // namespace isotrain
