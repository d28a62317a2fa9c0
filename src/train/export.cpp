#include "train/export.h"

#include <algorithm>
#include <cmath>

#include "base/csv.h"
#include "base/errors.h"
#include "base/numerics/elementary.h"
#include "io/hdf5_file.h"
#include "models/hugging_face.h"
#include "runtime/tensors.h"

namespace isotrain {

std::vector<const char*> exported_files(const ResolvedJob& work) {
  if (work.model.graph) return {kWeightsFile, kModelFile};
  if (work.model.config.empty()) return {kWeightsFile, kConfigFile};
  return {kWeightsFile, kConfigFile, kPreprocessorFile};
}

void export_model(const Path& folder, const ResolvedJob& work, Trainer& trainer, bool is_root) {
  const auto value_of = [&](int index) {
    return read_tensor(trainer.executor(), {index, TensorId::Kind::Average});
  };
  if (!is_root) {
    for (int index = 0; index < count_of(work.network->parameters); ++index) value_of(index);
    return;
  }
  write_weights(folder / kWeightsFile, *work.model.architecture, work.model.naming(), *work.network,
                trainer.updates(), value_of);
  write_hugging_face(
      folder, work.model,
      {work.preprocessing.evaluation_input(), work.job.mean, work.job.stddev,
       work.preprocessing.resizing, work.job.exif_orientation.value_or(Orientation::Ignore),
       work.job.num_classes.value_or(0), work.unicode_class_names()});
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
  std::string table = "path,label,probability,index\n";
  int64_t image = 0;
  trainer.classify(images, [&](const std::vector<float>& batch) {
    for (size_t first = 0; is_root && first < batch.size(); first += classes) {
      const std::span<const float> logits = std::span(batch).subspan(first, classes);
      const auto best = std::ranges::max_element(logits);
      double total = 0;
      for (const double logit : logits) total += portable::exp(logit - *best);
      if (work.job.has_binary_loss()) total = 1 + portable::exp(-*best);
      const int64_t index = best - logits.begin();
      table += fmt::format(
          "{},{},{:.6g},{}\n", csv_path(images.path(image++)),
          work.class_names.empty() ? std::to_string(index) : csv_text(work.class_names[index]),
          1 / total, index);
    }
  });
  if (is_root) replace_file(std::filesystem::absolute(file), table);
}

}  // namespace isotrain
