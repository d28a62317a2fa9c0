#include "config/layout.h"

#include <nlohmann/json.hpp>

#include <bit>
#include <iomanip>
#include <set>
#include <sstream>

#include "base/files.h"
#include "base/text_file.h"
#include "config/cli/json_text.h"
#include "config/cli/option.h"
#include "config/job.h"

namespace isotrain {
namespace {

constexpr int kMostBlocks = 1 << 16;

Syntax<int> tensor_ranks() {
  Syntax<int> syntax = integer(1, kLargestMaxTp);
  syntax.parse = [parse = syntax.parse](std::string_view text) {
    const int tp = parse(text);
    if (!std::has_single_bit(static_cast<unsigned>(tp))) {
      refuse("expected a power of two, since slices are summed along a binary tree");
    }
    return tp;
  };
  return syntax;
}

Syntax<PipelineSchedule> schedule_name_or_file() {
  using Kind = PipelineSchedule::Kind;
  const Syntax<Kind> named =
      one_of<Kind>({"gpipe", "1f1b", "interleaved", "zero-bubble", "zbv", "dualpipev"});
  return {"NAME|FILE.csv",
          [named](std::string_view text) -> PipelineSchedule {
            const std::string word(trim(text));
            try {
              return {named.parse(word)};
            } catch (const InputError& error) {
              if (!to_lower(word).ends_with(".csv") && !is_file(word))
                refuse("{}, or a CSV file", error.what());
            }
            return {Kind::File, word};
          },
          [named](const PipelineSchedule& schedule, OptionJson& json) {
            schedule.kind == Kind::File ? write_text(schedule.file, json)
                                        : named.write(schedule.kind, json);
          }};
}

BlockSet parse_blocks(std::string_view text) {
  const std::string word = to_lower(trim(text));
  if (word == "all" || word == "none") return {word == "all"};
  const auto refuse_list = [] { refuse("expected none, all, or block numbers such as 1,4-7"); };
  const Syntax<int> block = integer(0, kMostBlocks - 1);
  std::vector<Range> runs;
  for (const std::string& piece : list_items(word)) {
    const std::vector<std::string> ends = split(piece, '-');
    if (ends.empty() || ends.size() > 2) refuse_list();
    Range run;
    try {
      run = {block.parse(ends.front()), block.parse(ends.back()) + 1};
    } catch (const InputError&) {
      refuse_list();
    }
    if (run.size() < 1) refuse_list();
    runs.push_back(run);
  }
  if (runs.empty()) refuse_list();
  std::ranges::sort(runs, {}, &Range::begin);
  BlockSet set;
  int next = 0;
  for (const Range& run : runs) {
    for (next = std::max(next, run.begin); next < run.end; ++next) set.blocks.push_back(next);
  }
  return set;
}

/// "1,4-7".
std::string format_runs(const std::vector<int>& blocks) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < blocks.size(); first = ++last) {
    while (last + 1 < blocks.size() && blocks[last + 1] == blocks[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(blocks[first])
                                 : fmt::format("{}-{}", blocks[first], blocks[last]));
  }
  return join(runs, ",");
}

Syntax<BlockSet> chosen_blocks() {
  return {"none|all|N,N-N,...", parse_blocks, [](const BlockSet& set, OptionJson& json) {
            if (set.blocks.empty()) return write_text(set.all ? "all" : "none", json);
            write_text(format_runs(set.blocks), json);
          }};
}

/// A field's value as a user would write it.
std::string text_of(const Option& field) {
  OptionJson value;
  field.write(value);
  if (value.is_string()) return upgrade_text(value.get<std::string>());
  return value.is_array() ? join(list_items(json_text(value)), ",") : json_text(value);
}

using Settings = std::vector<std::pair<std::string, std::string>>;

/// A piece without '=' continues the list before it, as in "cuts=2,5". A schedule's path may stand
/// in double quotes.
Settings split_settings(std::string text) {
  constexpr std::string_view kQuoted = "schedule=\"";
  std::optional<std::string> path;
  if (const size_t start = text.find(kQuoted); start != std::string::npos) {
    std::istringstream rest(text.substr(start + kQuoted.size() - 1));
    if (!(rest >> std::quoted(path.emplace()))) refuse("the schedule's quotes are not closed");
    text.erase(start + kQuoted.size() - 1, rest.tellg());
  }
  Settings settings;
  for (const std::string& piece : list_items(text)) {
    if (piece.empty()) continue;
    if (const size_t equals = piece.find('='); equals != std::string::npos) {
      settings.emplace_back(trim(piece.substr(0, equals)),
                            piece == "schedule=" ? path.value_or("") : piece.substr(equals + 1));
    } else if (!settings.empty()) {
      settings.back().second += ',' + piece;
    }
    if (settings.empty()) break;
  }
  return settings;
}

/// The same as `text_of`, for a string of several fields.
std::string setting_of(const Option& field) {
  const std::string text = text_of(field);
  if (field.name != "schedule" || text.find_first_of(",\"") == std::string::npos)
    return field.name + '=' + text;
  return (std::ostringstream() << "schedule=" << std::quoted(text)).str();
}

void apply(std::string_view text, Layout& layout) {
  const Settings settings = split_settings(std::string(text));
  if (settings.empty()) refuse("expected KEY=VALUE pairs, such as dp=2,tp=2");

  const Options fields = layout_fields(layout);
  std::vector<const Option*> seen;
  for (const auto& [key, value] : settings) {
    const Option* field = find_option(fields, key);
    if (field == nullptr) {
      refuse("unknown key '{}'{}; the keys are {}", excerpt(key), suggest_option(fields, key),
             list_names(fields));
    }
    if (std::ranges::count(seen, field) > 0) refuse("{} is given twice; keep one", key);
    seen.push_back(field);
    assign(*field, value, key);
  }
}

}  // namespace

bool BlockSet::contains(int block) const {
  return all || std::ranges::binary_search(blocks, block);
}

void BlockSet::require_within(int count, std::string_view flag) const {
  if (blocks.empty() || blocks.back() < count) return;
  refuse("{} names block {}, and this model's are 0 to {} (iso-sim --print-model lists them)", flag,
         blocks.back(), count - 1);
}

int Layout::ranks() const {
  const int64_t ranks = int64_t{dp.value_or(1)} * tp * pp;
  if (ranks > kMostRanks) {
    refuse("the layout has {} ranks; lower --dp, --tp or --pp to at most {} in all", ranks,
           kMostRanks);
  }
  return static_cast<int>(ranks);
}

Options layout_fields(Layout& layout) {
  return {
      option("dp", layout.dp, integer(1, kMostRanks),
             "data-parallel replicas (the ranks left over)"),
      option("tp", layout.tp, tensor_ranks(),
             "tensor-parallel ranks, among which a layer's slices are divided (1)"),
      option("pp", layout.pp, integer(1, kMostRanks), "pipeline stages (1)"),
      option("microbatches", layout.microbatches, integer(1, 1 << 24),
             "microbatches of each replica (on the CPU up to one for each grain; on a GPU as few "
             "as fit)"),
      option("schedule", layout.schedule, schedule_name_or_file(),
             "gpipe, 1f1b, interleaved, zero-bubble, zbv, dualpipev, or a file in PyTorch's "
             "notation (1f1b)"),
      option("chunks", layout.chunks, integer(1, 1 << 10),
             "virtual pipeline stages on each rank (2 if interleaved or V-shaped, else 1)"),
      option("cuts", layout.cuts, list_of(integer(1, 1 << 20)),
             "the first block of each chunk after the first (balanced by cost)"),
      option("zero", layout.zero, integer(0, 3),
             "the ZeRO stage: 1 shards the optimizer state, 2 also the gradients, 3 also the "
             "weights (1)"),
      option("shard-group", layout.shard_group, integer(1, kMostRanks),
             "ZeRO shards within groups of so many replicas, such as those of a node (all)"),
      option("offload", layout.offload, one_of<Offload>({"none", "optimizer", "all"}),
             "what is kept in host memory (none)"),
      option("recompute", layout.recompute, chosen_blocks(),
             "activation checkpointing: blocks whose activations are recomputed (none)"),
      option("split-grains", layout.split_grains, chosen_blocks(),
             "blocks in which the ranks of --tp divide the grains, and not the slices (none)"),
      option("replicate", layout.replicate, chosen_blocks(),
             "blocks that each rank of --tp computes whole (none)"),
      option("shard-activations", layout.shard_activations, on_off(),
             "shard saved activations across the ranks of --tp, and all-gather them in the "
             "backward pass (true)"),
      option("bucket-mb", layout.bucket_mb, real({0, kLargestBucketMib, true}),
             "MiB of gradient sums in a message (4 on the CPU; on a GPU 2 for each replica, from "
             "32 to 512)"),
      option("bucket-splits", layout.bucket_splits, list_of(integer(1, 1 << 24)),
             "the weights, counted from 0, at which a bucket starts"),
      option("threads", layout.threads, integer(1, 256), "compute threads of each CPU rank (1)"),
      option("overlap-p2p", layout.overlap_p2p, on_off(),
             "post a GPU's pipeline receives one pipeline action early, as the CPU's always are"),
      option("mem-cap", layout.mem_cap, byte_size(),
             "refuse a plan that needs more device memory on a rank"),
  };
}

Options layout_options(Layout& layout) {
  Options options = layout_fields(layout);
  options.insert(options.begin(),
                 {"layout", "the keys below in one string: dp=2,tp=2,pp=2", "KEY=VALUE,...",
                  [&layout](std::string_view text) { apply(text, layout); },
                  [&layout](OptionJson& json) { write_text(to_string(layout), json); }});
  return options;
}

Layout parse_layout(std::string_view text) {
  Layout layout;
  assign(layout_options(layout).front(), text, "--layout");
  return layout;
}

std::string to_string(const Layout& layout) {
  Layout given = layout;
  Layout usual;
  if (given.dp == 1) given.dp.reset();
  const Options given_fields = layout_fields(given);
  const Options usual_fields = layout_fields(usual);
  std::vector<std::string> pieces;
  for (size_t i = 0; i < given_fields.size(); ++i) {
    if (given_fields[i].json() != usual_fields[i].json())
      pieces.push_back(setting_of(given_fields[i]));
  }
  if (layout.ranks() == 1) pieces.insert(pieces.begin(), "dp=1");
  return join(pieces, ",");
}

std::set<std::string> named_fields(const std::vector<std::string>& settings) {
  Layout layout;
  const Options fields = layout_fields(layout);
  std::set<std::string> names;
  for (const std::string& setting : settings) {
    const bool is_string = setting.starts_with("--layout=");
    const size_t equals = setting.find('=');
    for (const auto& [key, value] :
         split_settings(is_string ? setting.substr(equals + 1) : setting.substr(2, equals - 1))) {
      if (const Option* field = find_option(fields, key)) names.insert(field->name);
    }
  }
  return names;
}

void copy_fields(const std::set<std::string>& names, Layout from, Layout& to) {
  const Options sources = layout_fields(from);
  const Options targets = layout_fields(to);
  for (size_t i = 0; i < sources.size(); ++i) {
    if (names.contains(sources[i].name) && sources[i].json() != "null")
      targets[i].parse(text_of(sources[i]));
  }
}

Layout fit_to_ranks(Layout layout, int ranks) {
  const int needed = layout.ranks();
  if (layout.dp && needed != ranks) {
    refuse("--dp {} x --tp {} x --pp {} needs {}, but the run has {}; start it with mpirun -np {}",
           *layout.dp, layout.tp, layout.pp, counted(needed, "rank"), ranks, needed);
  }
  if (ranks % needed != 0) {
    refuse(
        "--tp {} x --pp {} needs a multiple of {} ranks, but the run has {}; start it with "
        "mpirun -np {}",
        layout.tp, layout.pp, needed, ranks, round_up(ranks, needed));
  }
  layout.dp = ranks / (layout.tp * layout.pp);
  return layout;
}

}  // namespace isotrain
