#include "api/calls.h"

#include "comm/agreement.h"
#include "comm/local_transport.h"

namespace isotrain {

Words::Words(const char* program, const std::vector<std::string>& flags) : words_(flags) {
  words_.insert(words_.begin(), program);
  for (std::string& word : words_) {
    if (word.find('\0') != std::string::npos)
      refuse("{} has a null character; leave it out", word.c_str());
    pointers_.push_back(word.data());
  }
}

void Words::require_among(const Options& options, std::string_view owner) const {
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

void publicly(const std::function<void()>& work) {
  try {
    work();
  } catch (const SharedFailure& failure) {
    throw_failure({failure.exit_status(), failure.what()});
  } catch (const std::exception& error) {
    throw_failure(to_failure(error));
  }
}

}  // namespace isotrain
