#include "base/numerics/tensor_summary.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/errors.h"

namespace isotrain {

namespace {

/// One accumulator for each place modulo the sketch's size, which is also a vector's.
class SummaryLanes {
 public:
  template <class T>
  void add_run(std::span<const T> run, uint64_t start) {
    while (!run.empty()) {
      const size_t lane = start % kSketchSize;
      const size_t in_reach = std::min<uint64_t>(run.size(), kKeyPeriod - start % kKeyPeriod);
      size_t taken = in_reach / kSketchSize * kSketchSize;
      if (lane == 0 && taken > 0) {
        add_blocks(run.first(taken), start);
      } else {  // zeros add nothing
        taken = std::min(run.size(), kSketchSize - lane);
        std::array<T, kSketchSize> padded{};
        std::ranges::copy(run.first(taken), padded.begin() + lane);
        add_blocks<T>(padded, start - lane);
      }
      run = run.subspan(taken);
      start += taken;
    }
  }

  TensorSummary total() const {
    return {digest_, std::reduce(squares_.begin(), squares_.end()), sketch_};
  }

 private:
  static constexpr uint64_t kKeyPeriod = uint64_t{1} << 32;
  static constexpr uint32_t kGolden = 0x9e3779b9;

  /// MurmurHash3's finalizer, made odd.
  static uint32_t key_of(uint32_t x) {
    x = (x ^ (x >> 16)) * 0x85ebca6b;
    x = (x ^ (x >> 13)) * 0xc2b2ae35;
    return (x ^ (x >> 16)) | 1;
  }

  static uint64_t term(float value, uint32_t key) {
    return uint64_t{std::bit_cast<uint32_t>(value)} * key;
  }
  static uint64_t term(double value, uint32_t key) {
    const auto bits = std::bit_cast<uint64_t>(value);
    return bits % kKeyPeriod * key + bits / kKeyPeriod * key_of(key);
  }

  template <class T>
  void add_blocks(std::span<const T> values, uint64_t start) {
    constexpr size_t kTile = 512;
    auto place = static_cast<uint32_t>(start + (start / kKeyPeriod + 1) * kGolden);
    std::array<T, kTile> signed_values;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    for (size_t first = 0; first < values.size(); first += kTile, place += kTile) {
      const auto count = static_cast<uint32_t>(std::min(kTile, values.size() - first));
      const T* const tile = &values[first];
      T* const out = signed_values.data();
      uint64_t digest = 0;
      for (uint32_t i = 0; i < count; ++i) {
        const uint32_t key = key_of(place + i);
        digest += term(tile[i], key);
        out[i] = key >> 31 != 0 ? -tile[i] : tile[i];
      }
      digest_ += digest;
      for (size_t i = 0; i < count; i += kSketchSize) {
        for (size_t lane = 0; lane < kSketchSize; ++lane) {
          const double wide = out[i + lane];
          sketch_[lane] += wide;
          squares_[lane] += wide * wide;
        }
      }
    }
  }

  uint64_t digest_ = 0;
  std::array<double, kSketchSize> squares_{};
  std::array<double, kSketchSize> sketch_{};
};

}  // namespace

template <class T>
TensorSummary summary_of_runs(std::span<const T> values, std::span<const int64_t> starts) {
  if (values.empty()) return {};
  if (starts.empty() || values.size() % starts.size() != 0 || std::ranges::min(starts) < 0)
    refuse("{} values are not {} runs of one length at places from 0", values.size(),
           starts.size());
  const size_t length = values.size() / starts.size();
  SummaryLanes lanes;
  for (size_t i = 0; i < starts.size(); ++i)
    lanes.add_run(values.subspan(i * length, length), starts[i]);
  return lanes.total();
}

template TensorSummary summary_of_runs(std::span<const float>, std::span<const int64_t>);
template TensorSummary summary_of_runs(std::span<const double>, std::span<const int64_t>);

}  // namespace isotrain
