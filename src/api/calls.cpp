#include "api/calls.h"

#include <algorithm>

#include "base/numerics/hash.h"
#include "comm/agreement.h"
#include "comm/local_transport.h"

namespace isotrain {

Argv::Argv(const char* program, const std::vector<std::string>& flags) : words_(flags) {
  words_.insert(words_.begin(), program);
  for (std::string& word : words_) {
    if (word.find('\0') != std::string::npos)
      refuse("{} has a null character; leave it out", word.c_str());
    pointers_.push_back(word.data());
  }
}

void Argv::require_among(const Options& options, std::string_view owner) const {
  for (const std::string& word : words_) {
    if (!word.starts_with("--")) continue;
    const std::string name = word.substr(2, word.find('=') - 2);
    if (find_option(options, name) != nullptr) continue;
    refuse("--{} is not a setting of {}{}; those are {}", name, owner,
           suggest_option(options, name), list_names(options));
  }
}

std::unique_ptr<Transport> WorldAccess::open(const World& world,
                                             const std::function<int()>& ranks) {
  return world.open_ ? world.open_() : open_local_transport(ranks());
}

void require_same_call(Transport& transport, const std::string& call,
                       std::initializer_list<std::span<const std::byte>> arguments) {
  if (transport.local_ranks().size() == transport.ranks()) return;
  uint64_t digest = 0;
  for (const auto bytes : arguments) digest = hash_bytes(bytes, digest);
  const std::vector<std::string> calls = transport.all_gather(call + '\n' + format_digest(digest));
  const auto odd =
      std::ranges::find_if(calls, [&](const std::string& each) { return each != calls[0]; });
  if (odd == calls.end()) return;
  const auto name_in = [](const std::string& each) { return each.substr(0, each.find('\n')); };
  if (name_in(*odd) == name_in(calls[0])) {
    refuse(
        "ranks 0 and {} gave {} different arguments; give every rank the same, and so the whole "
        "batch",
        odd - calls.begin(), call);
  }
  refuse(
      "rank 0 is at {}, and rank {} at {}; let every rank make each call of a session, and not "
      "only the root",
      name_in(calls[0]), odd - calls.begin(), name_in(*odd));
}

void translate_errors(const std::function<void()>& work) {
  try {
    work();
  } catch (const SharedFailure& failure) {
    throw_failure({failure.exit_status(), failure.what()});
  } catch (const std::exception& error) {
    throw_failure(to_failure(error));
  }
}

}  // namespace isotrain
