#pragma once

#include "base/files.h"
#include "base/integers.h"

namespace isotrain {

// HDF5 has checksums for data, and none for most of its own structures. Damage to those can crash
// the library, or make it read zeros. The checksum is a hash of all the rest of a file, in the user
// block at its start, which HDF5 passes over.

inline constexpr int64_t kChecksumBytes = 512;

/// Writes the checksum into a closed file that was created with a user block of `kChecksumBytes`.
void write_checksum(const Path& path);

/// False for an HDF5 file without a user block, which never had a checksum.
bool fails_its_checksum(const Path& path);

}  // namespace isotrain
