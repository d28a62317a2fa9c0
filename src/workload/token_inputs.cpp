#include "workload/token_inputs.h"

#include <cstring>

#include "base/errors.h"
#include "config/cli/option.h"
#include "data/synthetic.h"
#include "models/file/model_graph.h"
#include "workload/starting_weights.h"

namespace isotrain {

void require_token_job(Job job) {
  if (job.has_data() && to_lower(job.data) != "synthetic")
    refuse("{} is a decoder; train it in a Session, or time it on --data synthetic", job.model);
  if (job.has_binary_loss()) refuse("--bce-loss does not apply to a decoder; leave it out");
  Job plain;
  const Options given = job_options(job);
  const Options usual = job_options(plain);
  for (size_t i = 0; i < given.size(); ++i) {
    const bool applies = is_among(given[i].name, std::array{"model", "init", "data", "seq-len",
                                                            "dropout", "no-shuffle"}) ||
                         !given[i].has_any(kOfImages | kMixesSamples | kShapesModel);
    if (!applies && given[i].json() != usual[i].json())
      refuse("--{} does not apply to a decoder; leave it out", given[i].name);
  }
}

void settle_token_inputs(ResolvedJob& work) {
  Job& job = work.job;
  const DecoderConfig config = work.model.decoder.value_or(DecoderConfig());
  require_token_job(job);
  open_starting_weights(work);
  const int tokens = config.tokens(job.seq_len);
  work.settings.push_back(
      {"tokens", std::to_string(tokens), job.seq_len ? "--seq-len" : kTheDefault});
  job.seq_len = tokens;
  work.data = synthetic_data(job, flat(int64_t{4} * (tokens + 1), DType::U8), 1);
}

Network decoder_network(const ResolvedJob& work, GraphOptions options) {
  const auto graph = decoder_graph(
      work.model.decoder.value_or(DecoderConfig()).with_dropout(std::exchange(options.dropout, 0)),
      work.job.seq_len.value_or(1));
  options.labels_each_place = true;
  return build_network(
      [&](Builder& b, ValueId tokens) { return graph->apply(b, b.begin_block("", tokens)); },
      graph->input(), options);
}

std::vector<int32_t> sequence_of(const ResolvedJob& work, const Dataset& data, int64_t index) {
  const std::vector<uint8_t> bytes = data.read(index).pixels;
  std::vector<int32_t> tokens(bytes.size() / 4);
  std::memcpy(tokens.data(), bytes.data(), bytes.size());
  const auto vocabulary =
      static_cast<uint32_t>(work.model.architecture->fixed_classes().value_or(1));
  for (int32_t& token : tokens)
    token = static_cast<int32_t>(static_cast<uint32_t>(token) % vocabulary);
  return tokens;
}

}  // namespace isotrain
