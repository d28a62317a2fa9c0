#include "config/cli/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <map>

#include "base/process.h"
#include "base/spelling.h"
#include "base/text_file.h"
#include "config/cli/help.h"
#include "config/cli/toml_file.h"
#include "isotrain/version.h"

namespace isotrain {
namespace {

constexpr const char* kRecipe = "recipe";

struct Given {
  std::vector<std::string> values;
  std::string source;
};

/// What one source, the file or the flags, says about each option.
using Source = std::map<std::string, Given>;

Source read_config(const std::string& path, const Options& options, const std::string& program) {
  Source file;
  for (const TomlSetting& setting : read_toml(path, Pipes::Read)) {
    const Option* option = find_option(options, setting.key);
    if (const size_t dot = setting.key.rfind('.'); option == nullptr && dot != std::string::npos) {
      const std::string key = setting.key.substr(dot + 1);
      refuse(
          "{} is not a setting of {}, which has no tables; remove the heading [{}], and write {} = "
          "...{}",
          setting.source, program, excerpt(setting.key.substr(0, dot)), excerpt(key),
          find_option(options, key) == nullptr ? suggest_option(options, key) : "");
    }
    if (option == nullptr) {
      refuse("{} is not a setting of {}{}; the keys are the flags that {} --help lists",
             setting.source, program, suggest_option(options, setting.key), program);
    }
    Given given{setting.values, setting.source};
    if (!option->repeatable) given.values = {join(setting.values, ",")};
    if (!file.emplace(option->name, given).second) {
      refuse("{} is given twice; keep one", setting.source);
    }
  }
  return file;
}

/// Applies `source` in the order of the table, leaving out what `stronger` sets.
void apply(const Source& source, const Source& stronger, const Options& options,
           Invocation& invocation) {
  for (const Option& option : options) {
    const auto found = source.find(option.name);
    if (found == source.end()) continue;
    if (source.contains(option.rival)) {
      refuse("--{} and --{} exclude each other; keep one", option.name, option.rival);
    }
    if (stronger.contains(option.name) || stronger.contains(option.rival)) continue;
    for (const std::string& value : found->second.values) {
      assign(option, value, found->second.source);
      invocation.settings.push_back(fmt::format("--{}={}", option.name, value));
    }
  }
}

/// `weaker` without what `stronger` sets, and with all of that.
Source merged(Source weaker, const Source& stronger, const Options& options) {
  for (const Option& option : options) {
    if (stronger.contains(option.rival)) weaker.erase(option.name);
  }
  for (const auto& [name, given] : stronger) weaker[name] = given;
  return weaker;
}

Path recipe_file(std::string_view name) {
  const Path folder = shared_data_folder() / "recipes";
  std::vector<std::string> names;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored))
    names.push_back(entry.path().stem().string());
  std::ranges::sort(names);
  return folder / (names[position_among(names, name)] + ".toml");
}

/// A command that takes a job takes a recipe too.
Command with_recipes(Command command, Path& file) {
  const auto job = std::ranges::find(command.groups, kJobGroup, &OptionGroup::title);
  if (job == command.groups.end()) return command;
  Option recipe{kRecipe, "deit, resnet-a3 or resnet-cifar; --config and the flags override it",
                "NAME", [&file](std::string_view name) { file = recipe_file(name); },
                [](OptionJson& /*json*/) {}};
  recipe.topic = job->options.front().topic;
  job->options.insert(job->options.begin(), recipe);
  return command;
}

void declare(CLI::App& app, const Option& option, Source& flags) {
  const std::string flag = "--" + option.name;
  const auto keep = [&flags, &option, flag](const std::vector<std::string>& values) {
    for (const std::string& value : values) {
      if (value.starts_with("--")) refuse("{} needs a value, and is followed by {}", flag, value);
    }
    // As with most programs, the last of a repeated flag wins.
    flags[option.name] = {option.repeatable ? values : std::vector{values.back()}, flag};
  };
  if (option.placeholder.empty()) {
    app.add_flag(flag)->each([keep](const std::string& value) { keep({value}); });
  } else {
    app.add_option_function<std::vector<std::string>>(flag, keep)->allow_extra_args(false);
  }
}

/// For an argument such as --batchsize=3.
std::string suggest_flag(const std::string& argument, const Options& options) {
  if (!argument.starts_with('-') && argument.find('=') == std::string::npos) return "";
  std::vector<std::string> names{"config", "help", "version"};
  for (const Option& option : options) names.push_back(option.name);
  std::string name = argument.substr(0, argument.find('='));
  name.erase(0, name.find_first_not_of('-'));
  return replace_all(did_you_mean(name, names), "mean ", "mean --");
}

}  // namespace

std::vector<std::string> Invocation::settings_of(const Options& options) const {
  std::vector<std::string> chosen;
  for (const std::string& setting : settings) {
    if (find_option(options, setting.substr(2, setting.find('=') - 2)) != nullptr) {
      chosen.push_back(setting);
    }
  }
  return chosen;
}

Invocation parse_command_line(const Command& command, std::span<char* const> argv) {
  Path recipe;
  const Command whole = with_recipes(command, recipe);
  Invocation invocation;
  Source flags;
  Options options;
  std::string config;

  CLI::App app("", whole.name);
  app.allow_extras();
  app.set_version_flag("--version", fmt::format("{} {}", whole.name, kVersion));
  const CLI::Option* config_flag = app.add_option("--config", config);
  if (!command.operands_help.empty()) app.add_option("files", invocation.operands);
  for (const OptionGroup& group : whole.groups) {
    for (const Option& option : group.options) {
      declare(app, option, flags);
      options.push_back(option);
    }
  }

  try {
    app.parse(count_of(argv), argv.data());
  } catch (const CLI::CallForHelp&) {
    return {.reply = help_text(whole), .operands = {}, .settings = {}};
  } catch (const CLI::CallForVersion& version) {
    return {.reply = fmt::format("{}\n", version.what()), .operands = {}, .settings = {}};
  } catch (const CLI::ParseError& error) {
    refuse("{}; see {} --help", error.what(), whole.name);
  }
  if (const std::vector<std::string> unknown = app.remaining(); !unknown.empty()) {
    refuse("unknown argument {}{}; see {} --help", excerpt(unknown.front()),
           suggest_flag(unknown.front(), options), whole.name);
  }

  Source file = config_flag->count() > 0 ? read_config(config, options, whole.name) : Source();
  for (Source* source : {&file, &flags}) {
    if (const auto named = source->extract(kRecipe))
      assign(*find_option(options, kRecipe), named.mapped().values[0], named.mapped().source);
  }
  if (!recipe.empty()) file = merged(read_config(recipe, options, whole.name), file, options);
  apply(file, flags, options, invocation);
  apply(flags, {}, options, invocation);
  invocation.config_file = config;
  return invocation;
}

}  // namespace isotrain
