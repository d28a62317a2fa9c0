#include "config/engines_file.h"

#include "base/errors.h"
#include "base/text.h"
#include "config/cli/option.h"
#include "config/cli/toml_file.h"

namespace isotrain {

EngineTable read_engines(const Path& path) {
  EngineTable table;
  for (const TomlSetting& setting : read_toml(path)) {
    if (setting.key.starts_with(kEngineKeys))
      table[setting.key.substr(kEngineKeys.size())] = join(setting.values, ",");
  }
  if (table.empty()) {
    refuse(
        "{} has no [engines]; iso-calibrate records them on a GPU, in tf32, bf16 or fp16, or under "
        "--kernels vendor",
        path.string());
  }
  return table;
}

Option engines_option(std::string& path) {
  return option("engines", path, words("FILE.toml"),
                "on a GPU, use the engines that iso-calibrate found fastest there")
      .with(kOnlyWhenRun);
}

}  // namespace isotrain
