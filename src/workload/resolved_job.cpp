#include "workload/resolved_job.h"

#include "base/numerics/hash.h"
#include "config/cli/json_text.h"
#include "config/cli/option.h"
#include "data/synthetic.h"
#include "ir/ops/batch_norm.h"
#include "ir/optim/update_rule.h"
#include "models/file/model_graph.h"
#include "workload/inputs.h"
#include "workload/parameter_groups.h"
#include "workload/token_inputs.h"

namespace isotrain {
namespace {

constexpr int64_t kMostPixelsInGrain = int64_t{1} << 32;

std::shared_ptr<const Network> network_of(const ResolvedJob& work, const Job& job) {
  if (work.defined) return std::make_shared<Network>(build_with_groups(job, work.defined));
  const auto build = [&](GraphOptions options) {
    if (work.model.decoder) return decoder_network(work, options);
    options.mixes = job.mixes();
    const UpdateRule rule = UpdateRule::of(job);
    options.parts_qkv = work.model.naming() == Naming::Transformers && job.has_latest_rules() &&
                        !job.packed_qkv.value_or(false) &&
                        (rule.norms != NormPhase::None || rule.orthogonalizes);
    options.zeroes_branches = job.zero_init_last.value_or(false);
    options.divides_as_format_1 = !job.has_latest_rules();
    options.erases = job.reprob > 0;
    options.evaluation_image = work.preprocessing.evaluation_input();
    Loss loss = job.has_binary_loss() ? Loss::BinaryCrossEntropy : Loss::CrossEntropy;
    if (work.model.graph && work.model.graph->has_loss()) loss = Loss::Custom;
    return build_classifier(*work.model.architecture, work.preprocessing.input,
                            Normalize(job.mean, job.stddev), job.num_classes.value_or(1), options,
                            loss);
  };
  return std::make_shared<Network>(build_with_groups(job, build, &work.model));
}

/// Of an image folder, whose files --repaired lets change: how many each class has.
uint64_t census_of(const Data& data) {
  std::vector<int64_t> counts(int64_t{2} * data.classes);
  int64_t start = 0;
  for (const DatasetPtr& split : {data.train, data.eval}) {
    for (int64_t i = 0; split && split->is_image_folder() && i < split->size(); ++i)
      ++counts[start + split->label(i)];
    start += data.classes;
  }
  return hash_of(counts);
}

/// Reads all of the data and the weights, to fingerprint them.
std::string job_json(const ResolvedJob& work) {
  const Data& data = work.data;
  Job fields = work.job;
  fields.train_samples = data.train->size();
  fields.eval_samples = data.eval ? std::optional(data.eval->size()) : std::nullopt;
  std::string architecture =
      work.defined ? fingerprint_of(*work.network) : work.model.architecture->describe();
  std::string train = format_digest(data.train->fingerprint());
  std::string eval = data.eval ? format_digest(data.eval->fingerprint()) : "";
  std::string init = work.weights ? format_digest(work.weights->fingerprint()) : "";
  std::string census = format_digest(census_of(data));

  Options options = recorded_options(fields);
  std::erase_if(options, [](const Option& option) {
    return option.name == "epochs" || option.name == "warmup-epochs";
  });
  options.push_back(option("model-fingerprint", architecture, words(""), ""));
  options.push_back(option("data-fingerprint", train, words(""), ""));
  options.push_back(option("eval-data-fingerprint", eval, words(""), ""));
  options.push_back(option("init-fingerprint", init, words(""), ""));
  options.push_back(option("labels-fingerprint", census, words(""), ""));
  return to_json(options);
}

void settle_length(ResolvedJob& work) {
  work.steps =
      work.job.steps.value_or(work.job.epochs.value_or(1) * work.sampler().steps_per_epoch());
  work.job.steps = work.steps;
  work.job.epochs.reset();
  work.job.epoch_steps = work.sampler().steps_per_epoch();
  settle_defaults(work.job);

  const char* remedy = "raise --grain, --batch-size or --image-size";
  for (const int samples : work.training_sizes()) {
    require_enough_values(*work.network, work.training_batch(samples).grains.back(), remedy);
    remedy = "that grain is in the epoch's short last batch, so add --drop-last";
  }
  remedy = "raise --grain or --batch-size";
  for (const int samples : work.training_sizes()) {
    if (work.job.mixes() && work.job.has_latest_rules() &&
        work.training_batch(samples).grains.back() < 2)
      refuse("--mixup and --cutmix mix the samples of a grain, and one would have only one; {}",
             remedy);
    remedy = "it is in the epoch's short last batch, so add --drop-last, or raise --grain";
  }
  work.json = job_json(work);
}

}  // namespace

std::string fingerprint_of(const Network& network) {
  uint64_t hash = 0;
  for (const Parameter& parameter : network.parameters) {
    hash = hash_of(parameter.name, hash);
    if (parameter.momentum != kBatchNormMomentum)
      hash = hash_of(fmt::format("{}", parameter.momentum), hash);
  }
  for (const Block& block : network.training.blocks) {
    for (const Node& node : block.forward) {
      hash = hash_of(node.inputs, hash);
      if (node.op) hash = hash_of(network.training.kernel(node, 0, 1).describe(), hash);
    }
  }
  return format_digest(hash);
}

GraphOptions graph_options(const Job& job) {
  GraphOptions options{
      job.max_tp,    DType::F32,   job.precision == Precision::Tf32, job.dropout.value_or(0),
      job.drop_path, job.smoothing};
  if (job.precision == Precision::Bf16) options.type = DType::BF16;
  if (job.precision == Precision::Fp16) options.type = DType::F16;
  options.binary_threshold = job.bce_target_thresh;
  return options;
}

std::vector<std::string> ResolvedJob::all_notices() const {
  std::vector<std::string> all = notices;
  all.insert(all.end(), start_notices.begin(), start_notices.end());
  return all;
}

std::vector<std::string> ResolvedJob::unicode_class_names() const {
  std::vector<std::string> names = class_names;
  for (std::string& name : names) name = to_unicode(name);
  return names;
}

ResolvedJob resolve_job(const Job& job) {
  validate(job);
  if (job.data.empty() && job.steps != 0 && job.epochs != 0) {
    refuse("no data is given; add --data fashion-mnist, synthetic or a path{}",
           job.eval_data.empty() ? "" : ", or --steps 0 to evaluate without training");
  }
  ResolvedJob work;
  work.job = job;
  work.model = find_model(job.model);
  work.job.dropout = job.dropout.value_or(work.model.dropout);
  if (job.seq_len && !work.model.decoder)
    refuse("--seq-len is for a gpt2 or a llama, and {} is neither; leave it out", job.model);
  work.model.decoder ? settle_token_inputs(work) : settle_inputs(work);
  if (std::max(work.preprocessing.input.rows(), work.preprocessing.evaluation_input().rows()) *
          std::min(job.grain, job.batch_size) >
      kMostPixelsInGrain)
    refuse("a grain would have over 2^32 pixels; lower --grain or --image-size");
  work.network = network_of(work, work.job);
  if (job.zero_init_last == true && !work.model.architecture->has_normalized_branches())
    refuse("--zero-init-last is for ResNets, and {} is none; give --zero-init-last=false",
           job.model);
  if (work.weights) {
    work.weights->adapt_to(work.preprocessing.input);
    for (std::string& notice : work.weights->require_match(*work.network))
      work.start_notices.push_back(std::move(notice));
  }

  settle_length(work);
  return work;
}

ResolvedJob resolve_job(const Job& job, NetworkMaker defined) {
  validate(job);
  ResolvedJob work;
  work.job = job;
  work.defined = std::move(defined);
  work.network = network_of(work, job);
  work.data = synthetic_data(job, {}, 1);
  settle_length(work);
  return work;
}

std::shared_ptr<const Network> recut_network(const ResolvedJob& work, const Job& job) {
  std::shared_ptr<const Network> network =
      job.max_tp == work.job.max_tp ? work.network : network_of(work, job);
  for (const int samples : work.training_sizes())
    require_enough_values(*network, Batch::for_training(samples, job.grain).grains.back(),
                          "raise --grain");
  return network;
}

}  // namespace isotrain
