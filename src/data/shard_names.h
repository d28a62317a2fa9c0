#pragma once

#include <map>

#include "base/files.h"
#include "config/job.h"

namespace isotrain {

/// The names that a pattern stands for, as in WebDataset: with ranges {000..127} and choices {a,b},
/// and with :: between several patterns. A name that exists stands for itself.
std::vector<std::string> expand_braces(const std::string& pattern);

bool is_shard(const std::string& name);

/// Those in a folder, and in its folders that are named as splits, under "train", "val", "test" or
/// "". Refuses names that do not make plain which are held out.
std::map<std::string, std::vector<Path>> shards_in(const Path& folder, const Job& job);

}  // namespace isotrain
