#include "isotrain/model_file.h"

#include "api/definition.h"
#include "base/errors.h"
#include "base/text.h"
#include "config/cli/json_text.h"
#include "models/file/model_graph.h"
#include "models/hugging_face.h"
#include "models/weight_file.h"

namespace isotrain {

ModelFile::ModelFile(const std::string& text, Weights weights) : weights_(std::move(weights)) {
  nlohmann::json json;
  try {
    json = parse_json(text);
  } catch (const InputError& error) {
    refuse("the model is not valid JSON ({}); repair it", error.what());
  }
  JsonSettings file("the model", std::move(json));
  graph_ = read_model_file(file).graph;
}

ModelFile ModelFile::open(const std::string& path, int seq_len) {
  Path description = is_folder(path) ? description_in(path) : Path(path);
  if (is_folder(path) && !is_file(description)) description = Path(path) / kModelFile;
  JsonSettings text(description);
  const bool is_decoder = is_among(text.word("model_type"), kDecoderTypes);
  if (seq_len < 0 || seq_len > kMostTokens || (seq_len > 0 && !is_decoder))
    refuse("--seq-len is from 1 to {}, and for a gpt2 or a llama; change it, or leave it out",
           kMostTokens);
  if (!is_decoder && description.filename() == kConfigFile && text.find("format").is_null())
    refuse(
        "{} is of neither a gpt2 nor a llama; make a model file of it with python -m "
        "isotrain.export",
        description.string());
  const ModelSpec spec = is_decoder ? read_decoder_config(text) : read_model_file(text);
  ModelFile file;
  file.graph_ = spec.graph;
  if (const std::optional<DecoderConfig>& decoder = spec.decoder)
    file.graph_ = decoder_graph(
        *decoder, decoder->tokens(seq_len > 0 ? std::optional(seq_len) : std::nullopt));
  const Path stored = is_folder(path) ? weights_in(path) : Path();
  if (stored.empty()) return file;
  const auto weights = std::make_shared<const WeightFile>(stored, spec.architecture);
  weights->require_match(file.graph_->network());
  file.weights_ = [weights, graph = file.graph_](const std::string& name) {
    const std::vector<Parameter>& all = graph->network().parameters;
    const auto found = std::ranges::find(all, name, &Parameter::name);
    return found == all.end() ? std::nullopt : weights->read(*found);
  };
  return file;
}

std::string ModelFile::text() const { return graph_->text(); }

ModelDefinition ModelFile::definition(Loss loss) const {
  const Shape& input = graph_->input();
  // The file's layers give its own loss, so this is never called.
  const Net::LossFunction own = [](Net& /*net*/, Activation output, Activation /*target*/) {
    return output;
  };
  return {{static_cast<int>(input.h), static_cast<int>(input.w), static_cast<int>(input.c)},
          loss,
          [graph = graph_](Net& net, Activation x) { return net.layers(*graph, x); },
          weights_,
          loss == Loss::Custom && graph_->has_loss() ? own : nullptr};
}

void ModelFile::save(const std::string& folder, bool overwrite) const {
  if (folder.empty()) refuse("the model needs a folder; name one");
  const Path place = std::filesystem::absolute(folder);
  for (const char* name : kExportedFiles) require_new_file(place / name, overwrite);
  const Network& network = graph_->network();
  replace_model(place, [&](const Path& staged) {
    if (weights_) {
      write_weights(staged / kWeightsFile, *graph_, Naming::Timm, network, 0,
                    [&](int index) { return starting_value(weights_, network, index, 0); });
    }
    replace_file(staged / kModelFile, text());
  });
}

}  // namespace isotrain
