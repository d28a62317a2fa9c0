#include "config/cli/help.h"

namespace isotrain {
namespace {

constexpr size_t kWidth = 100;
constexpr size_t kHelpColumn = 32;

/// `line`, and after it the words of `text`, in lines that are indented by `column`.
std::string wrapped(std::string line, const std::string& text, size_t column) {
  std::string lines;
  for (const std::string& word : split(text, ' ')) {
    if (line.size() > column && line.size() + 1 + word.size() > kWidth)
      lines += std::exchange(line, "") + '\n';
    line.resize(line.empty() ? column : std::max(line.size() + 1, column), ' ');
    line += word;
  }
  return lines + line + '\n';
}

std::string entry(const std::string& name, const std::string& help) {
  const std::string start = fmt::format("    {}", trim(name));
  if (start.size() + 2 <= kHelpColumn) return wrapped(start, help, kHelpColumn);
  return start + '\n' + wrapped("", help, kHelpColumn);
}

std::string group_text(const OptionGroup& group) {
  std::string text = fmt::format("\n{}:\n", group.title);
  std::string topic;
  for (const Option& option : group.options) {
    if (std::exchange(topic, option.topic) != option.topic && !topic.empty())
      text += fmt::format("  {}\n", topic);
    text += entry(fmt::format("--{} {}", option.name, option.placeholder), option.help);
  }
  return text;
}

}  // namespace

std::string help_text(const Command& command) {
  const bool takes_files = !command.operands_help.empty();
  std::string text =
      fmt::format("Usage: {} [FLAGS]{}\n\n", command.name, takes_files ? " [FILE...]" : "") +
      wrapped("", replace_all(command.summary, "\n", " "), 0) + "\nGeneral:\n";
  if (takes_files) text += entry("FILE...", command.operands_help);
  text += entry("--config FILE.toml", "any flag under its own name; flags override it");
  text += entry("-h, --help", "print this text, in which defaults stand in parentheses");
  text += entry("--version", "print the version");
  for (const OptionGroup& group : command.groups) text += group_text(group);
  return fmt::format("{}\n{}\n", text, command.examples);
}

}  // namespace isotrain
