#pragma once

#include <span>
#include <string>
#include <vector>

#include "config/cli/option.h"

namespace isotrain {

inline constexpr const char* kJobGroup = "The job, which decides the result";
inline constexpr const char* kLayoutGroup = "The layout, which decides time and memory";

struct OptionGroup {
  std::string title;
  Options options;
};

/// What a binary accepts. Every one also takes --config, --help and --version.
struct Command {
  std::string name;
  std::string summary;
  std::string examples;
  std::vector<OptionGroup> groups;
  /// Describes the arguments that are not flags; empty if there are none.
  std::string operands_help = {};
};

struct Invocation {
  /// If not empty, the user asked only for this text: the help or the version.
  std::string reply;
  std::vector<std::string> operands;
  /// What was set, from the file and the flags together, each as "--name=value".
  std::vector<std::string> settings;
  std::string config_file = {};

  /// The settings that belong to `options`.
  std::vector<std::string> settings_of(const Options& options) const;
};

/// Sets the command's options from a --recipe, the --config file and then from the flags.
Invocation parse_command_line(const Command& command, std::span<char* const> argv);

}  // namespace isotrain
