#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "isotrain/net.h"

namespace isotrain {

/// Normalized images, channels last, as `Session::step` takes them.
struct LabelledBatch {
  std::vector<float> inputs;
  std::vector<int> labels;
};

/// iso-train's data: any of its formats, shuffled, resized and augmented as it would. A batch
/// depends on the flags and its number alone, so every process reads the same, and a run that
/// goes on from a checkpoint has nothing to restore.
class DataLoader {
 public:
  /// iso-train's flags for the data, one word to an element: {"--data=photos", "--batch-size=64"}.
  /// --model may say what the images are to be like.
  explicit DataLoader(const std::vector<std::string>& flags);
  DataLoader(DataLoader&&) noexcept;
  DataLoader& operator=(DataLoader&&) noexcept;
  ~DataLoader();

  SampleShape shape() const;
  int classes() const;
  std::vector<std::string> class_names() const;  ///< empty if they have none
  std::vector<std::string> warnings() const;

  std::int64_t steps_per_epoch() const;
  /// The size of a full batch, and that of an epoch's short last batch if there is one.
  std::vector<int> batch_sizes() const;
  /// Steps count on through the epochs.
  LabelledBatch training_batch(std::int64_t step);

  /// 0 without a test split.
  std::int64_t test_batches() const;
  LabelledBatch test_batch(std::int64_t index) const;

 private:
  struct Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace isotrain
