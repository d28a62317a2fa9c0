#include "compiler/strategy.h"

#include "base/spelling.h"
#include "config/cli/option.h"
#include "config/cli/toml_file.h"

namespace isotrain {

namespace {

constexpr int kFormatVersion = 1;
constexpr std::string_view kBlockTable = "blocks.";

/// What a file says of each block. One that it leaves out splits its slices and keeps its
/// activations.
class BlockChoices {
 public:
  explicit BlockChoices(const Network& network)
      : modes_(network.training.blocks.size(), TpMode::Slices), recomputed_(modes_.size()) {
    for (const Block& block : network.training.blocks) names_.push_back(block.name);
  }

  void read(const TomlSetting& setting) {
    const std::string name = setting.key.substr(kBlockTable.size());
    const size_t block = std::ranges::find(names_, name) - names_.begin();
    if (block == names_.size()) {
      refuse("{} is not a block of this model{}; iso-sim --print-model lists them", setting.source,
             did_you_mean(name, names_));
    }
    std::vector<std::string> words{kTpModeNames.begin(), kTpModeNames.end()};
    words.emplace_back("recompute");
    std::vector<size_t> chosen;
    assign(option("", chosen, list_of(one_of<size_t>(words)), ""), join(setting.values, ","),
           setting.source);
    recomputed_[block] = std::erase(chosen, kTpModeNames.size()) > 0;
    if (chosen.size() > 1)
      refuse("{}: expected one of slices, grains and replicate, and perhaps recompute",
             setting.source);
    if (!chosen.empty()) modes_[block] = static_cast<TpMode>(chosen[0]);
    any_ = true;
  }

  void apply_to(Layout& layout) const {
    if (!any_) return;
    set_tp_modes(layout, modes_);
    layout.recompute = block_set(recomputed_);
  }

 private:
  std::vector<std::string> names_;
  std::vector<TpMode> modes_;
  std::vector<bool> recomputed_;
  bool any_ = false;
};

}  // namespace

Option strategy_option(std::string& path) {
  return option("strategy", path, words("FILE"),
                "a saved layout with its choice for each block; flags override it");
}

BlockSet block_set(const std::vector<bool>& chosen) {
  if (std::ranges::count(chosen, false) == 0) return {true};
  BlockSet set;
  for (int block = 0; block < count_of(chosen); ++block) {
    if (chosen[block]) set.blocks.push_back(block);
  }
  return set;
}

void set_tp_modes(Layout& layout, const std::vector<TpMode>& modes) {
  const auto blocks_that = [&](TpMode mode) {
    std::vector<bool> chosen(modes.size());
    for (size_t block = 0; block < modes.size(); ++block) chosen[block] = modes[block] == mode;
    return block_set(chosen);
  };
  layout.split_grains = blocks_that(TpMode::Grains);
  layout.replicate = blocks_that(TpMode::Replicate);
}

std::string to_strategy(const Plan& plan) {
  Layout rest = plan.layout;
  rest.recompute = rest.split_grains = rest.replicate = {};
  std::string text = fmt::format(
      "format_version = {}\nlayout = {}\n\n[blocks]  # slices, grains or replicate, and perhaps "
      "recompute\n",
      kFormatVersion, json_string(to_string(rest)));
  for (int block = 0; block < count_of(plan.placement.modes); ++block) {
    text += fmt::format("{} = \"{}{}\"\n", json_string(plan.network->training.blocks[block].name),
                        kTpModeNames.at(static_cast<size_t>(plan.placement.modes[block])),
                        plan.layout.recompute.contains(block) ? ", recompute" : "");
  }
  return text;
}

Layout read_strategy(const Path& path, const Network& network, const Layout& given,
                     const std::set<std::string>& named) {
  Layout layout;
  int version = kFormatVersion;
  Options keys = layout_options(layout);
  keys.push_back(option("format_version", version, integer(1, kFormatVersion), ""));
  BlockChoices choices(network);
  std::vector<TomlSetting> settings = read_toml(path);
  if (settings.empty())
    refuse("{} holds no strategy; iso-sim --search --out DIR writes one", path.string());
  // A key by itself overrides the same one in the string.
  std::ranges::partition(settings,
                         [](const TomlSetting& setting) { return setting.key == "layout"; });
  for (const TomlSetting& setting : settings) {
    if (setting.key.starts_with(kBlockTable)) {
      choices.read(setting);
    } else if (const Option* key = find_option(keys, setting.key)) {
      assign(*key, join(setting.values, ","), setting.source);
    } else {
      refuse("{} is not a key of a strategy{}; the keys are {} and [blocks]", setting.source,
             suggest_option(keys, setting.key), list_names(keys));
    }
  }
  choices.apply_to(layout);
  copy_fields(named, given, layout);
  return layout;
}

}  // namespace isotrain
