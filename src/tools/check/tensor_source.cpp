#include "tools/check/tensor_source.h"

#include <fstream>

#include "base/text.h"
#include "io/checkpoint_file.h"
#include "io/hdf5_file.h"
#include "models/model.h"
#include "models/stored_tensors.h"

namespace isotrain {

namespace {

std::optional<Path> tensors_in_folder(const Path& folder) {
  for (const char* name : {kWeightsFile, kShardIndexFile, kCheckpointFile, "pytorch_model.bin"}) {
    if (is_file(folder / name)) return folder / name;
  }
  return std::nullopt;
}

template <class T>
FiledTensor filed_as(const char* dtype, const std::shared_ptr<const Hdf5File>& file,
                     const std::string& place) {
  return {dtype, file->describe(place).dims, [file, place]() -> FiledTensor::Reader {
            std::vector<T> values;
            file->read(place, values);
            return [values = std::move(values)](int64_t first, std::span<std::byte> bytes) {
              std::ranges::copy(std::as_bytes(std::span(values)).subspan(first, bytes.size()),
                                bytes.begin());
            };
          }};
}

FiledTensor checkpoint_tensor(const std::shared_ptr<const Hdf5File>& file,
                              const std::string& place) {
  const Hdf5File::Description array = file->describe(place);
  if (!array.is_real)
    return array.unsigned_integers ? filed_as<uint64_t>("U64", file, place)
                                   : filed_as<int64_t>("I64", file, place);
  return array.element_bytes == 4 ? filed_as<float>("F32", file, place)
                                  : filed_as<double>("F64", file, place);
}

std::map<std::string, FiledTensor> checkpoint_tensors(const Path& path, bool with_state) {
  require_intact_checkpoint(path);
  read_checkpoint_log(path);  // which refuses a newer format
  // NOLINTNEXTLINE(modernize-make-shared): it cannot be moved
  const std::shared_ptr<const Hdf5File> file(new Hdf5File(Hdf5File::open(path, "restore it")));
  std::map<std::string, FiledTensor> tensors;
  for (const std::string& name : file->list("weights"))
    tensors[name] = checkpoint_tensor(file, "weights/" + name);
  for (const std::string group :
       {"moment1", "moment2", "average", "state", "thor", "thor/inverses"}) {
    if (!with_state || !file->has(group.substr(0, group.find('/'))) || !file->has(group)) continue;
    for (const std::string& name : file->list(group)) {
      const std::string place = fmt::format("{}/{}", group, name);
      // That digest also covers the log, with its times.
      if (place != "thor/inverses" && place != "state/digest")
        tensors[place] = checkpoint_tensor(file, place);
    }
  }
  return tensors;
}

}  // namespace

bool holds_only_tensors(const std::string& operand) {
  if (is_folder(operand)) return !is_file(log_in(operand)) && tensors_in_folder(operand);
  const std::string extension = to_lower(Path(operand).extension().string());
  if (is_among(extension, std::array{".safetensors", ".bin", ".pt", ".pth", ".ckpt"}) ||
      operand.ends_with(".index.json"))
    return true;
  if (!is_file(operand)) return false;
  // A safetensors file has the length of its header, and then that as JSON.
  return is_checkpoint(operand) ||
         std::ifstream(operand, std::ios::binary).seekg(sizeof(uint64_t)).get() == '{';
}

Path tensor_file_of(const std::string& operand) {
  if (is_log(operand))
    refuse("{} is a log, and cannot be compared with tensors; give its run's checkpoint or export",
           operand);
  if (!is_folder(operand)) return operand;
  const std::optional<Path> file = tensors_in_folder(operand);
  if (!file)
    refuse("{} has no {} or {}; give a folder with weights", operand, kWeightsFile,
           kCheckpointFile);
  return *file;
}

std::map<std::string, FiledTensor> list_tensors(const Path& file, bool with_state) {
  require_readable(file);
  if (Hdf5File::recognizes(file)) return checkpoint_tensors(file, with_state);
  std::map<std::string, FiledTensor> tensors;
  const StoredTensors stored(file, true);
  for (const auto& [name, tensor] : stored.all())
    tensors[name] = {tensor.dtype, tensor.dims, [reader = tensor.read_bytes] { return reader; }};
  return tensors;
}

}  // namespace isotrain
