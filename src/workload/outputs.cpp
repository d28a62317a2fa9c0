#include "workload/outputs.h"

#include <set>

#include "base/text.h"
#include "data/image_files.h"
#include "data/shard_names.h"
#include "io/run_files.h"
#include "models/model.h"

namespace isotrain {
namespace {

constexpr std::array kModelInputs{"model", "init"};
constexpr std::array kDataInputs{"data", "eval-data", "predict", "image-root"};
constexpr std::array kFileInputs{"cluster", "strategy", "engines", "schedule", "recipe"};

bool is_part_of_a_model(const Path& file) {
  return file.extension() == ".safetensors" ||
         is_among(file.filename().string(), std::array{kConfigFile, kModelFile, kPreprocessorFile,
                                                       kShardIndexFile, kCheckpointFile});
}

bool is_part_of_a_data_set(const Path& file) {
  const std::string ending = to_lower(file.extension().string());
  if (ending == ".h5" || ending == ".hdf5")
    return is_among(to_lower(file.stem().string()),
                    std::array{"train", "val", "valid", "validation", "test"});
  return is_named_as_image(file) || is_among(ending, std::array{".tar", ".gz", ".bin", ".txt", ""});
}

bool is_read_from(const NamedInput& input, const Path& output) {
  if (!is_folder(input.path)) return is_same_file(input.path, output);
  const Path file = resolved(output.parent_path() / ".") / output.filename();
  const Path within = file.lexically_relative(resolved(input.path));
  if (!is_file(file) || within.empty() || *within.begin() == "..") return false;
  if (is_among(input.flag, kModelInputs))
    return !within.has_parent_path() && is_part_of_a_model(file);
  return !file.filename().string().starts_with('.') && is_part_of_a_data_set(file);
}

}  // namespace

std::vector<NamedInput> inputs_of(const Invocation& invocation) {
  std::vector<NamedInput> inputs{{"config", invocation.config_file}};
  for (const std::string& setting : invocation.settings) {
    const size_t equals = setting.find('=');
    const std::string flag = setting.substr(2, equals - 2);
    const std::string value = setting.substr(equals + 1);
    if (flag == "model" && named_model(value)) continue;
    if (is_among(flag, kModelInputs, kFileInputs)) inputs.push_back({flag, value});
    if (!is_among(flag, kDataInputs)) continue;
    for (const std::string& each : expand_braces(value)) inputs.push_back({flag, each});
  }
  return inputs;
}

void require_apart(const std::vector<Path>& outputs, const std::vector<NamedInput>& inputs) {
  std::set<Path> places;
  for (const Path& output : outputs) {
    if (is_stream(output)) continue;
    if (!places.insert(resolved(output)).second)
      refuse("{} is named for two outputs; choose another name", output.string());
    for (const NamedInput& input : inputs) {
      if (is_read_from(input, std::filesystem::absolute(output)))
        refuse("{} is an input, through --{}, and would be replaced; choose another name",
               output.string(), input.flag);
    }
  }
  for (const Path& place : places) {
    for (Path above = place.parent_path(); above.has_relative_path(); above = above.parent_path()) {
      if (places.contains(above))
        refuse("{} is named for a file and for a folder; choose another name", above.string());
    }
  }
}

}  // namespace isotrain
