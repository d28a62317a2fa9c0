#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace isotrain {

struct Option;

/// A built-in order of compute, or one from a CSV file.
struct PipelineSchedule {
  enum class Kind : std::uint8_t { GPipe, OneFOneB, Interleaved, ZeroBubble, ZbV, DualPipeV, File };
  Kind kind = Kind::OneFOneB;
  std::string file = {};

  /// Whether the model goes down the stages and comes back up, in two chunks for each.
  bool is_v_shaped() const { return kind == Kind::ZbV || kind == Kind::DualPipeV; }
};

enum class Offload : std::uint8_t { None, Optimizer, All };

/// Some or all of a model's blocks.
struct BlockSet {
  bool all = false;
  std::vector<int> blocks = {};  ///< rising

  bool any() const { return all || !blocks.empty(); }
  bool contains(int block) const;
  /// Refuses, in the name of `flag`, a block that a model of `count` does not have.
  void require_within(int count, std::string_view flag) const;
};

inline constexpr int kMostRanks = 1 << 20;
inline constexpr double kLargestBucketMib = 1 << 13;

/// How a job is spread over ranks. It decides time and memory, and no bit of the result.
struct Layout {
  std::optional<int> dp;  ///< unset: the ranks that tp and pp leave over
  int tp = 1;
  int pp = 1;
  std::optional<int> microbatches;  ///< for each replica; unset: what suits the rest
  PipelineSchedule schedule;
  std::optional<int> chunks;  ///< runs of blocks on each stage
  std::vector<int> cuts;      ///< the first block of each chunk after the first; empty: balanced
  int zero = 1;
  std::optional<int> shard_group;  ///< the replicas among which ZeRO shards; unset: all
  Offload offload = Offload::None;
  BlockSet recompute;
  // What the ranks of --tp do in a block, if they do not split its slices.
  BlockSet split_grains;
  BlockSet replicate;
  /// Whether each keeps only its share of the residual stream for the backward pass.
  bool shard_activations = true;
  std::optional<double> bucket_mb;
  std::vector<int> bucket_splits;       ///< weights that start a bucket
  std::optional<std::int64_t> mem_cap;  ///< in bytes
  bool overlap_p2p = false;
  int threads = 1;  ///< that run a CPU rank's kernels

  /// Refuses a count above `kMostRanks`.
  int ranks() const;
};

/// The table of a layout's fields.
std::vector<Option> layout_fields(Layout& layout);

/// The flags of a layout: --layout, then each field by itself.
std::vector<Option> layout_options(Layout& layout);

/// Reads "dp=2,pp=3,cuts=2,5".
Layout parse_layout(std::string_view text);

/// The string that `parse_layout` reads, without the fields that have their defaults.
std::string to_string(const Layout& layout);

/// The fields that `settings`, each "--name=value", give by themselves or within --layout.
std::set<std::string> named_fields(const std::vector<std::string>& settings);

/// Gives those fields of `to` the values that they have in `from`.
void copy_fields(const std::set<std::string>& names, Layout from, Layout& to);

/// The layout with dp set so that it fills exactly `ranks`.
Layout fit_to_ranks(Layout layout, int ranks);

}  // namespace isotrain
