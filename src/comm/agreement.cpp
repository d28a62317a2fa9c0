#include "comm/agreement.h"

#include "config/difference.h"

namespace isotrain {

namespace {

using Difference = std::optional<std::string>(std::string_view, std::string_view);

void require_alike(Transport& transport, std::string_view what, const std::string& json,
                   Difference* difference_of) {
  const std::vector<std::string> all = transport.all_gather(json);
  for (size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank] == all[0]) continue;
    if (const auto difference = difference_of(all[0], all[rank])) {
      throw SharedFailure(
          {kExitBadInput,
           fmt::format("ranks 0 and {} disagree on the {}: {}; start all ranks alike", rank, what,
                       *difference)});
    }
  }
}

}  // namespace

void together(Transport& transport, const std::function<void()>& work) {
  std::string own;  // empty, or the exit status as one byte and then the message
  try {
    work();
  } catch (const std::exception& error) {
    const Failure failure = to_failure(error);
    own = static_cast<char>(failure.exit_status) + failure.message;
  }
  const std::vector<std::string> all = transport.all_gather(own);
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].empty()) continue;
    const std::string where = rank == 0 ? "" : fmt::format("on rank {}: ", rank);
    throw SharedFailure({all[rank][0], where + all[rank].substr(1)});
  }
}

void require_same(Transport& transport, std::string_view what, const std::string& json) {
  require_alike(transport, what, json,
                [](std::string_view a, std::string_view b) { return field_difference(a, b); });
}

void require_same_environment(Transport& transport, const std::string& json) {
  require_alike(transport, "environment", json, environment_difference);
}

int run_reporting_once(Transport& transport, const char* program,
                       const std::function<void()>& body) {
  try {
    body();
    return 0;
  } catch (const SharedFailure& failure) {
    if (transport.is_root()) report(program, {failure.exit_status(), failure.what()});
    return failure.exit_status();
  } catch (const std::exception& error) {
    const int status = report(program, to_failure(error));
    transport.abort(status);
    return status;
  }
}

}  // namespace isotrain
