#pragma once

#include "base/files.h"
#include "base/integers.h"

namespace isotrain {

// HDF5 has checksums for data, and none for most of its own structures. Damage to those can crash
// the library, or make it read zeros. A seal is a hash of all the rest of a file, in the user block
// at its start, which HDF5 passes over.

inline constexpr int64_t kSealBytes = 512;

/// For a closed file that was created with a user block of `kSealBytes`.
void seal(const Path& path);

/// False for an HDF5 file without a user block, which never had a seal.
bool has_broken_seal(const Path& path);

}  // namespace isotrain
