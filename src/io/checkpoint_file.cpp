#include "io/checkpoint_file.h"

#include "io/file_checksum.h"
#include "io/hdf5_file.h"

namespace isotrain {

namespace {

bool has_group(const Path& path, const char* name) {
  try {
    return is_file(path) && Hdf5File::recognizes(path) && Hdf5File::open(path).has(name);
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

bool is_checkpoint(const Path& path) { return has_group(path, "/state"); }
bool is_log(const Path& path) { return has_group(path, "/train"); }

void require_intact_checkpoint(const Path& path) {
  if (fails_its_checksum(path))
    refuse("{} is damaged: it does not match its checksum; {}", path.string(), kCheckpointRemedy);
}

Log read_checkpoint_log(const Path& path) {
  const Hdf5File file = Hdf5File::open(path, kCheckpointRemedy);
  int64_t version = 0;
  file.get_attribute("format_version", version);
  if (version != kCheckpointFormatVersion) {
    throw NewerFormat(fmt::format(
        "{} has checkpoint format {}, and this isotrain reads format {}; upgrade isotrain",
        path.string(), version, kCheckpointFormatVersion));
  }
  return read_log_from(file, kCheckpointLogGroup);
}

}  // namespace isotrain
