#pragma once

#include "train/trainer.h"

namespace isotrain {

/// Collective: the root writes the model as a folder of transformers' if it is one of theirs, and
/// else as one of timm's. It holds one parameter at a time.
void export_model(const Path& folder, const ResolvedJob& work, Trainer& trainer, bool is_root);

/// Collective: the root writes `logits` and `labels` of the test split as HDF5.
void export_logits(const Path& file, const ResolvedJob& work, Trainer& trainer, bool is_root);

/// Collective: the root writes the likeliest class of each unlabelled image as CSV.
void export_predictions(const Path& file, const ResolvedJob& work, Trainer& trainer, bool is_root);

}  // namespace isotrain
