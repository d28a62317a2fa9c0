#include "train/check_data.h"

#include <nlohmann/json.hpp>

#include <map>
#include <mutex>

#include "base/parallel_for.h"
#include "base/stopping.h"
#include "comm/agreement.h"
#include "config/cli/json_text.h"
#include "data/image_files.h"
#include "data/open_data.h"
#include "train/progress.h"

namespace isotrain {
namespace {

/// What a rank reads before all report.
constexpr int64_t kImagesInRound = 1024;
constexpr double kReportSeconds = 10;

/// By the image's index.
using BadSamples = std::map<int64_t, std::string>;

BadSamples read_some(const Dataset& images, int64_t begin, int64_t end, int threads) {
  BadSamples faults;
  std::mutex turn;
  parallel_for(end - begin, threads, [&](int64_t i) {
    try {
      images.read(begin + i);
    } catch (const InputError& error) {
      const std::string_view message = error.what();
      const std::scoped_lock lock(turn);
      faults[begin + i] = to_unicode(message.substr(0, message.rfind(';')));  // without the remedy
    }
  });
  return faults;
}

/// Returns how many are bad.
int64_t check_all(const Dataset& images, int threads, Transport& transport, Progress& progress) {
  int64_t bad = 0;
  Stopwatch since_shown;
  for (int64_t first = 0; first < images.size(); first += kImagesInRound * transport.ranks()) {
    const int64_t count = std::min(kImagesInRound * transport.ranks(), images.size() - first);
    const auto start_of = [&](int rank) { return first + count * rank / transport.ranks(); };
    const Range own = transport.local_ranks();
    BadSamples faults;
    together(transport, [&] {
      stop_if_asked();
      faults = read_some(images, start_of(own.begin), start_of(own.end), threads);
    });
    for (const std::string& part : transport.all_gather(json_text(nlohmann::json(faults)))) {
      for (const auto& fault : json_of(part).get<BadSamples>()) {
        progress.say(fault.second);
        ++bad;
      }
    }
    if (since_shown.seconds() < kReportSeconds) continue;
    progress.say(fmt::format("read {} of {}", first + count, images.size()));
    since_shown = {};
  }
  return bad;
}

}  // namespace

void check_data(const Job& job, const RunSettings& settings, Transport& transport) {
  Progress progress(transport.is_root() ? stdout : nullptr, 0, 0);
  Data data;
  std::shared_ptr<const ImageFiles> unlabelled;
  together(transport, [&] {
    const bool labelled = !job.data.empty() || !job.eval_data.empty();
    if (!labelled && settings.predict_path.empty())
      refuse("--check-data needs images; add --data, --eval-data or --predict");
    if (labelled) data = open_data(job, {1, 1, 1, 3, DType::U8}, 1);
    if (job.data.empty()) data.train = nullptr;
    if (settings.predict_path.empty()) return;
    unlabelled = open_unlabelled(settings.predict_path, job);
    if (const auto notice = unlabelled->left_out()) data.notices.push_back(*notice);
  });
  const std::array<DatasetPtr, 3> splits{data.train, data.eval, unlabelled};
  int64_t all = 0;
  for (const DatasetPtr& images : splits) all += images ? images->size() : 0;
  require_same(transport, "data", json_text(nlohmann::json{{"images", all}}));
  for (const auto& [roles, list] : data.columns) progress.say(fmt::format("{}: {}", list, roles));
  for (const std::string& notice : data.notices) progress.warn(notice);

  int64_t bad = 0;
  for (const DatasetPtr& images : splits) {
    if (images) bad += check_all(*images, loader_threads(settings), transport, progress);
  }
  if (bad > 0) {
    throw SharedFailure(
        {kExitBadInput, fmt::format("{} of {} cannot be read; replace or remove each", bad,
                                    counted(all, "image"))});
  }
  progress.say(fmt::format("all of {} can be read", counted(all, "image")));
}

}  // namespace isotrain
