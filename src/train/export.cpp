#include "train/export.h"

#include <algorithm>
#include <cmath>

#include "base/csv.h"
#include "base/errors.h"
#include "base/numerics/elementary.h"
#include "base/text.h"
#include "io/hdf5_file.h"
#include "models/hugging_face.h"
#include "runtime/tensors.h"

namespace isotrain {

void export_model(const Path& folder, const ResolvedJob& work, Trainer& trainer, bool is_root) {
  std::vector files{std::pair(kWeightsFile, trainer.average_is_result())};
  if (work.reports_both_weights())
    files.emplace_back(files[0].second ? kTrainedFile : kAverageFile, !files[0].second);
  const auto value_of = [&](int index, bool averaged) {
    return read_tensor(trainer.executor(),
                       {index, averaged ? TensorId::Kind::Average : TensorId::Kind::Value});
  };
  if (!is_root) {
    for (const auto& file : files) {
      for (int index = 0; index < count_of(work.network->parameters); ++index)
        value_of(index, file.second);
    }
    return;
  }
  replace_model(folder, [&](const Path& staged) {
    for (const auto& file : files) {
      write_weights(staged / file.first, *work.model.architecture, work.model.naming(),
                    *work.network, trainer.updates(),
                    [&](int index) { return value_of(index, file.second); });
    }
    write_hugging_face(
        staged, work.model,
        {work.preprocessing.evaluation_input(), work.job.mean, work.job.stddev,
         work.preprocessing.resizing, work.job.exif_orientation.value_or(Orientation::Ignore),
         work.job.num_classes.value_or(0), work.unicode_class_names(), work.job.has_binary_loss()});
  });
}

void export_logits(const Path& file, const ResolvedJob& work, Trainer& trainer, bool is_root) {
  const std::vector<float> logits = trainer.test_logits();
  if (!is_root) return;
  std::vector<int64_t> labels(work.data.eval->size());
  for (int64_t i = 0; i < std::ssize(labels); ++i) labels[i] = work.data.eval->label(i);
  Hdf5File content = Hdf5File::in_memory();
  content.write("logits", logits, {std::ssize(labels), std::ssize(logits) / std::ssize(labels)});
  content.write("labels", labels);
  write_class_names(content, work.unicode_class_names());
  replace_file(file, content.image());
}

void export_predictions(const Path& file, const ResolvedJob& work, Trainer& trainer, bool is_root) {
  const ImageFiles& images = *work.unlabelled;
  const size_t classes = work.job.num_classes.value_or(1);
  std::string table = "path,label,probability,index";
  table += work.job.has_binary_loss() ? ",labels\n" : "\n";
  const auto name_of = [&](int64_t index) {
    return work.class_names.empty() ? std::to_string(index) : work.class_names[index];
  };
  int64_t image = 0;
  trainer.classify(images, [&](const std::vector<float>& batch) {
    for (size_t first = 0; is_root && first < batch.size(); first += classes) {
      const std::span<const float> logits = std::span(batch).subspan(first, classes);
      const auto best = std::ranges::max_element(logits);
      double total = 0;
      for (const double logit : logits) total += portable::exp(logit - *best);
      if (work.job.has_binary_loss()) total = 1 + portable::exp(-*best);
      const int64_t index = best - logits.begin();
      table += fmt::format("{},{},{:.6g},{}", csv_path(images.path(image++)),
                           csv_text(name_of(index)), 1 / total, index);
      std::vector<std::string> likely;
      for (size_t each = 0; work.job.has_binary_loss() && each < classes; ++each) {
        if (logits[each] > 0) likely.push_back(name_of(static_cast<int64_t>(each)));
      }
      table += (work.job.has_binary_loss() ? ',' + csv_text(join(likely, "|")) : "") + '\n';
    }
  });
  if (is_root) replace_file(std::filesystem::absolute(file), table);
}

}  // namespace isotrain
