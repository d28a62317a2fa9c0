#include "data/shard_names.h"

#include <set>

#include "base/errors.h"
#include "base/pattern.h"
#include "base/text.h"
#include "base/text_file.h"
#include "data/image_files.h"
#include "data/lists/cells.h"

namespace isotrain {
namespace {

constexpr size_t kMostShards = 1 << 20;
constexpr size_t kMostBytesOfNames = 1 << 27;
constexpr size_t kLongestPattern = 4096;

/// What stands between braces. Nothing if it is neither a range nor a choice.
std::vector<std::string> choices_in(const std::string& inner) {
  if (inner.find(',') != std::string::npos) return split(inner, ',');
  if (inner.size() > 20) return {};
  const Pattern::Groups ends = Pattern(R"((\d{1,9})\.\.(\d{1,9}))").match(inner);
  if (ends.empty()) return {};
  const size_t first = std::stoul(ends[1]);
  const size_t last = std::stoul(ends[2]);
  if (last < first || last - first >= kMostShards)
    refuse("{{{}}} must count up, by fewer than {}", inner, kMostShards);
  std::vector<std::string> numbers;
  for (size_t number = first; number <= last; ++number)
    numbers.push_back(fmt::format("{:0{}}", number, ends[1].size()));
  return numbers;
}

void add_expansions(const std::string& pattern, size_t most, std::vector<std::string>& all) {
  std::vector<std::string> names{""};
  for (size_t at = 0; at < pattern.size();) {
    const size_t close = pattern.find('}', at);
    const size_t open = close == std::string::npos ? close : pattern.rfind('{', close);
    std::vector<std::string> choices;
    if (open != std::string::npos && open >= at)
      choices = choices_in(pattern.substr(open + 1, close - open - 1));
    const size_t end = close == std::string::npos ? pattern.size() : close + 1;
    const std::string before = pattern.substr(at, (choices.empty() ? end : open) - at);
    if (choices.empty()) choices = {""};
    if (all.size() + names.size() * choices.size() > most)
      refuse("{} names over {} shards; give a folder", excerpt(pattern), most);
    std::vector<std::string> longer;
    for (const std::string& name : names) {
      for (const std::string& choice : choices)
        longer.emplace_back(name).append(before).append(choice);
    }
    names = std::move(longer);
    at = end;
  }
  all.insert(all.end(), names.begin(), names.end());
}

/// The splits that the words of a name say. A capital letter starts a word too.
std::set<std::string> splits_in(const std::string& name) {
  const std::string spaced = Pattern("([a-z])([A-Z])").replace(name, "$1 $2");
  std::set<std::string> splits;
  for (const std::string& word : split(Pattern("[^A-Za-z]+").replace(spaced, " "), ' ')) {
    if (const auto named = lists::split_named(word))
      splits.insert(std::array{"train", "val", "test"}.at(static_cast<size_t>(*named)));
  }
  return splits;
}

[[noreturn]] void refuse_as_unclear(const Path& shard) {
  refuse(
      "the name of {} does not make plain whether it is to be trained on; give patterns as --data "
      "and --eval-data, "
      "or move the shards into the folders train and val",
      shard.string());
}

std::string split_of(const Path& path, const Job& job) {
  const std::string name = path.filename();
  if (!job.has_latest_rules()) {
    const Pattern word("(?:^|[^a-z])(train|val|test)(?:ing|id|idation)?(?:$|[^a-z])");
    const Pattern::Groups found = word.search(to_lower(name));
    return found.empty() ? "" : found[1];
  }
  const std::set<std::string> splits = splits_in(name);
  if (splits.size() > 1 && is_shard(name)) refuse_as_unclear(path);
  return splits.size() == 1 ? *splits.begin() : "";
}

/// Shards without a split are trained on, so none may look as if it were meant otherwise.
void require_plain(const std::map<std::string, std::vector<Path>>& splits) {
  if (!splits.contains("")) return;
  const std::vector<Path>& unnamed = splits.at("");
  if (splits.contains("train")) refuse_as_unclear(unnamed[0]);
  const auto hints = [hint = Pattern("val|test|held")](const Path& shard) {
    return !hint.search(to_lower(shard.filename().string())).empty();
  };
  const auto hinted = std::ranges::find_if(unnamed, hints);
  if (hinted != unnamed.end() && !std::ranges::all_of(unnamed, hints)) refuse_as_unclear(*hinted);
}

}  // namespace

bool is_shard(const std::string& name) { return to_lower(name).ends_with(".tar"); }

std::vector<std::string> expand_braces(const std::string& pattern) {
  if (pattern.empty() || pattern.size() > kLongestPattern || is_file(pattern) || is_folder(pattern))
    return {pattern};
  std::vector<std::string> names;
  for (size_t first = 0; first <= pattern.size();) {
    const size_t end = std::min(pattern.find("::", first), pattern.size());
    add_expansions(pattern.substr(first, end - first),
                   std::min(kMostShards, kMostBytesOfNames / pattern.size()), names);
    first = end + 2;
  }
  return names;
}

std::map<std::string, std::vector<Path>> shards_in(const Path& folder, const Job& job) {
  std::map<std::string, std::vector<Path>> splits;
  const Listing listing(folder);
  for (const std::string& inner : listing.folders) {
    // Classes, beside the archives that they came from.
    if (split_of(folder / inner, job).empty() || !Listing(folder / inner).folders.empty())
      return {};
  }
  for (const std::string& file : listing.files) {
    if (is_shard(file)) splits[split_of(folder / file, job)].push_back(folder / file);
  }
  for (const std::string& inner : listing.folders) {
    for (const std::string& file : Listing(folder / inner).files) {
      if (is_shard(file)) splits[split_of(folder / inner, job)].push_back(folder / inner / file);
    }
  }
  if (job.has_latest_rules()) require_plain(splits);
  return splits;
}

}  // namespace isotrain
