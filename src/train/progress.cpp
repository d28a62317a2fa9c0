#include "train/progress.h"

#include <fmt/format.h>

#include <numeric>

#include "base/text.h"
#include "io/log_figures.h"

namespace isotrain {
namespace {

constexpr double kRedrawSeconds = 0.1;
constexpr double kLineSeconds = 10;
constexpr int64_t kRecentSteps = 20;

std::string format_speed(double samples, bool of_tokens) {
  return fmt::format("{:.{}f} {}/s", samples, (samples < 100 ? 1 : 0) + (samples < 10 ? 1 : 0),
                     of_tokens ? "sequences" : "images");
}

/// Loss, accuracy and speed over the recent steps, and the time left at that speed.
std::string status(const Log& log, int64_t steps, bool of_tokens) {
  const Log::Train& train = log.train;
  const int64_t recent = std::min(log.steps(), kRecentSteps);
  const double samples = sum_of_last(train.samples, recent);
  const double seconds = sum_of_last(train.step_seconds, recent);
  const double loss = std::inner_product(train.loss.end() - recent, train.loss.end(),
                                         train.samples.end() - recent, 0.0);
  const double left =
      seconds / static_cast<double>(recent) * static_cast<double>(steps - log.steps());
  const std::string accuracy =
      of_tokens
          ? ""
          : fmt::format("  accuracy {:.1f}%", 100 * sum_of_last(train.correct, recent) / samples);
  return fmt::format("{}/{}  loss {:.4f}{}  {}  {} left", log.steps(), steps, loss / samples,
                     accuracy, format_speed(samples / seconds, of_tokens),
                     left < 1 ? "0 s" : format_seconds(left));
}

/// Unlike fmt::print, it does not throw: output on a full disk is no reason to lose a run.
void put(std::FILE* out, const std::string& text) {
  std::fputs(text.c_str(), out);
  std::fflush(out);
  std::clearerr(out);
}

}  // namespace

void Progress::erase_bar() {
  if (!bar_showing_) return;
  put(out_, "\r\033[K");
  bar_showing_ = false;
}

void Progress::say(const std::string& line) {
  if (out_ == nullptr) return;
  erase_bar();
  put(out_, line + '\n');
}

void Progress::warn(const std::string& message) {
  if (out_ == nullptr) return;
  erase_bar();
  put(stderr, fmt::format("warning: {}\n", message));
}

void Progress::stepped(const Log& log) {
  const bool last = log.steps() == steps_;
  const bool due = since_shown_.seconds() >= (columns_ > 0 ? kRedrawSeconds : kLineSeconds);
  if (out_ == nullptr || (!due && !last && log.steps() > 1)) return;
  since_shown_ = {};
  std::string line = status(log, steps_, of_tokens_);
  if (columns_ == 0 || last) {
    say("step " + line);
    return;
  }
  // A line that wraps could not be drawn over.
  if (const int64_t width = std::min(columns_ - count_of(line) - 4, 40); width >= 5) {
    const std::string done(width * log.steps() / steps_, '#');
    line = fmt::format("[{:.<{}}] {}", done, width, line);
  }
  put(out_, fmt::format("\r{}\033[K", line.substr(0, columns_ - 1)));
  bar_showing_ = true;
}

void Progress::evaluated(const Log& log) {
  if (of_tokens_)
    return say(fmt::format("test after step {}: loss {:.4f}, in {}", log.eval.step.back(),
                           log.eval.loss.back(), format_seconds(log.eval.seconds.back())));
  const int64_t correct = log.eval.correct.back();
  const int64_t samples = log.eval.samples.back();
  say(fmt::format(
      "test after step {}: loss {:.4f}, accuracy {:.2f}% ({} of {}), top-5 {:.2f}%, in {}",
      log.eval.step.back(), log.eval.loss.back(),
      100 * static_cast<double>(correct) / static_cast<double>(samples), correct, samples,
      100 * static_cast<double>(log.eval.correct_top5.back()) / static_cast<double>(samples),
      format_seconds(log.eval.seconds.back())));
  if (log.eval.averaged.back() == 0 && log.eval.other_loss.back() == 0) return;
  say(fmt::format(
      "  that is {} loss {:.4f}, accuracy {:.2f}%",
      log.eval.averaged.back() != 0
          ? "the average of the weights; the trained ones have"
          : "the trained weights, since their average is still over 1% the start; it has",
      log.eval.other_loss.back(),
      100 * static_cast<double>(log.eval.other_correct.back()) / static_cast<double>(samples)));
}

void Progress::finished(const Log& log) {
  std::string line = counted(log.steps(), "step");
  if (log.steps() > 0) {
    line +=
        fmt::format(" in {}, {}", format_seconds(sum_of_last(log.train.step_seconds, log.steps())),
                    format_speed(images_per_second(log), of_tokens_));
  }
  say(fmt::format("done: {}; peak memory {} a process ({} planned a rank)", line,
                  format_bytes(std::ranges::max(log.memory.measured_peak_bytes)),
                  format_bytes(std::ranges::max(log.memory.planned_bytes))));
}

}  // namespace isotrain
