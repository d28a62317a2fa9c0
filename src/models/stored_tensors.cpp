#include "models/stored_tensors.h"

#include <fstream>
#include <memory>
#include <set>

#include "base/errors.h"
#include "base/numerics/hash.h"
#include "base/shell_words.h"
#include "base/text.h"
#include "config/recorded_job.h"
#include "io/file_checksum.h"
#include "io/hdf5_file.h"
#include "io/safetensors.h"
#include "models/json_settings.h"
#include "models/model.h"

namespace isotrain {
namespace {

constexpr const char* kConversion =
    "python3 -c 'import sys, torch, safetensors.torch as s; "
    "w = {k: v for f in sys.argv[2:] for k, v in torch.load(f, \"cpu\", "
    "weights_only=True).items()}; "
    "w = w.get(\"state_dict\", w.get(\"model\", w)); "
    "s.save_file({k: v.contiguous().clone() for k, v in w.items()}, sys.argv[1])'";

[[noreturn]] void refuse_pickles(const std::vector<Path>& files) {
  const Path& first = files[0];
  const bool in_model_folder = first.filename().string().starts_with("pytorch_model");
  const Path converted = in_model_folder ? first.parent_path() / kWeightsFile
                                         : Path(first).replace_extension("safetensors");
  std::string command = kConversion + (' ' + shell_quoted(converted));
  for (const Path& file : files) command += ' ' + shell_quoted(file);
  refuse("{} is a pickle of PyTorch's, which is not read; convert it by\n  {}", first.string(),
         command);
}

/// torch.save writes a ZIP archive, and before version 1.6 wrote a bare pickle.
bool is_pickle(const Path& path) {
  std::string start(9, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start.back() != '{' && (start.starts_with("PK\x03\x04") || start.starts_with("\x80\x02"));
}

std::string unwrapped(std::string name) {
  for (const char* wrapper : {"_orig_mod.", "_fsdp_wrapped_module.", "_checkpoint_wrapped_module."})
    name = replace_all(std::move(name), wrapper, "");
  std::string_view rest = name;
  while (rest.starts_with("module.") || rest.starts_with("model.") ||
         rest.starts_with("timm_model."))
    rest.remove_prefix(rest.find('.') + 1);
  return std::string(rest);
}

}  // namespace

StoredTensors::StoredTensors(Path path, bool verbatim, int input_rules)
    : path_(std::move(path)), verbatim_(verbatim) {
  require_readable(path_);
  if (path_.string().ends_with(".index.json")) {
    add_shards();
  } else if (is_pickle(path_)) {
    refuse_pickles({path_});
  } else if (Hdf5File::recognizes(path_)) {
    add_checkpoint(input_rules);
  } else {
    add_safetensors(path_);
  }
}

void StoredTensors::add(const std::string& name, Tensor tensor) {
  if (!tensors_.emplace(verbatim_ ? name : unwrapped(name), std::move(tensor)).second)
    refuse("{} has {} twice; give the weights of one model", path_.string(), unwrapped(name));
}

void StoredTensors::add_safetensors(const Path& file) {
  files_.push_back(file);
  const auto reader = std::make_shared<const SafetensorsReader>(file);
  for (const TensorInfo& info : reader->tensors())
    add(info.name, {info.dims, [reader, &info] { return reader->read(info.name); }, info.dtype,
                    std::bind_front(&SafetensorsReader::read_bytes, reader, std::cref(info))});
}

void StoredTensors::add_shards() {
  constexpr const char* kExpected = "an object that names a file in this folder for each tensor";
  const JsonSettings index(path_);
  std::set<Path> shards;
  for (const nlohmann::json& name : index.find("weight_map")) {
    if (!name.is_string() || Path(name.get<std::string>()).has_parent_path())
      index.reject("weight_map", kExpected);
    shards.insert(path_.parent_path() / name.get<std::string>());
  }
  if (shards.empty()) index.reject("weight_map", kExpected);
  if (is_pickle(*shards.begin())) refuse_pickles({shards.begin(), shards.end()});
  for (const Path& shard : shards) add_safetensors(shard);
}

void StoredTensors::add_checkpoint(int input_rules) {
  constexpr const char* kRemedy = "give a whole checkpoint, or safetensors";
  if (fails_its_checksum(path_))
    refuse("{} is damaged: it does not match its checksum; {}", path_.string(), kRemedy);
  // NOLINTNEXTLINE(modernize-make-shared): it cannot be moved
  const std::shared_ptr<const Hdf5File> file(new Hdf5File(Hdf5File::open(path_, kRemedy)));
  if (!file->has("weights"))
    refuse("{} is an HDF5 file, and no checkpoint; {}", path_.string(), kRemedy);
  bool takes_average = file->has("average");
  if (takes_average) {
    std::string recorded;
    std::vector<int64_t> updates;
    file->get_attribute("job", recorded);
    file->read("/state/updates", updates);
    Job job = recorded_job(recorded);
    job.input_rules = input_rules;
    takes_average = !updates.empty() && average_is_result(job, updates[0]);
  }
  for (const std::string& name : file->list("weights")) {
    const bool has_average = takes_average && file->has("average/" + name);
    const std::string place = (has_average ? "average/" : "weights/") + name;
    add(name, {file->describe(place).dims, [file, place] {
                 std::vector<float> values;
                 file->read(place, values);
                 return values;
               }});
  }
}

const StoredTensors::Tensor* StoredTensors::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

uint64_t StoredTensors::fingerprint() const {
  uint64_t hash = 0;
  if (files_.empty()) {
    for (const auto& entry : tensors_) hash = hash_of(entry.second.read(), hash);
  }
  std::vector<char> piece(1 << 20);
  for (const Path& path : files_) {
    std::ifstream file(path, std::ios::binary);
    while (file.read(piece.data(), std::ssize(piece)).gcount() > 0)
      hash = hash_of(std::span(piece).first(file.gcount()), hash);
  }
  return hash;
}

}  // namespace isotrain
