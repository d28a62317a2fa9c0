// Adds a model file's layers to a graph.

#include "base/errors.h"
#include "base/text.h"
#include "config/cli/json_text.h"
#include "ir/primitives/map.h"
#include "ir/primitives/views.h"
#include "models/file/blocks.h"
#include "models/file/model_graph.h"

namespace isotrain {

std::optional<int> ModelGraph::source_of_output(bool classes_last) const {
  using Json = nlohmann::json;
  const Json& last = file_["layers"].back();
  if (last["op"] != "rearrange" || whole_values_.empty()) return std::nullopt;
  const int source = layers_[model_layers_ - 1].inputs[0];
  if (!classes_last) return last.contains("lengths") ? std::nullopt : std::optional(source);
  const int classes = file_["output"][0];
  const Shape& shape = whole_values_[source].tiles[0];
  const bool is_transposed = last.value("lengths", Json()) == Json{classes, outputs_ / classes} &&
                             last.value("strides", Json()) == Json{1, classes};
  return is_transposed && shape.c == classes && shape.elements() == outputs_ ? std::optional(source)
                                                                             : std::nullopt;
}

std::vector<bool> ModelGraph::layers_for(const std::vector<int>& wanted) const {
  std::vector<bool> needed(layers_.size() + 1);
  for (const int value : wanted) needed[value] = true;
  // Both graphs must have the same weights and the same blocks.
  bool is_before_weights = false;
  for (int i = count_of(layers_) - 1; i >= 0; --i) {
    if (i < model_layers_ && (!layers_[i].weights.empty() || !layers_[i].block.empty()))
      is_before_weights = true;
    if (is_before_weights) needed[i + 1] = true;
    for (const int value : layers_[i].inputs) needed[value] = needed[value] || needed[i + 1];
  }
  return {needed.begin() + 1, needed.end()};
}

std::vector<ValueId> ModelGraph::apply_layers(Builder& b, ValueId x, std::optional<int> classes,
                                              const std::vector<bool>& chosen) const {
  for (int i = 1; i < inputs(); ++i) b.input(numbered_input(i), inputs_[i].sample);
  for (int i = 0; b.options().loss == Loss::Custom && i < count_of(targets_); ++i)
    b.input(numbered_target(i), targets_[i].sample);
  std::vector values{x};
  LiveValues live(layers_);
  const auto ids_of = [&](const auto& numbers) {
    std::vector<ValueId> ids(numbers.size());
    std::ranges::transform(numbers, ids.begin(), [&](int number) { return values[number]; });
    return ids;
  };
  bool follows_split_classes = false;
  for (int i = 0; i < count_of(layers_); ++i, live.pass_layer()) {
    const Layer& layer = layers_[i];
    if (!chosen.empty() && !chosen[i]) {
      values.push_back(kNoValue);
      continue;
    }
    try {
      if (!chosen.empty() && i > 0 && !layer.block.empty()) {
        auto number = live.values().begin();
        for (const ValueId id : b.begin_block(layer.block, ids_of(live.values())))
          values[*number++] = id;
      }
      const int64_t width =
          i + 1 == model_layers_ ? classes.value_or(layer.outputs) : layer.outputs;
      std::vector<ValueId> operands = ids_of(layer.inputs);
      Outputs outputs = splits_[i].outputs(width, b.options().max_tp);
      if (classifier_.contains(i) && b.splits_classes(width)) {
        operands[0] = b.replicated(operands[0]);
        outputs = Outputs::sharded(width);
        follows_split_classes = follows_split_classes || layer.kind == Layer::Kind::Product;
      }
      const ValueId y = layer.apply(b, operands, outputs);
      values.push_back(splits_[i].stays_sharded || follows_split_classes ? y : b.replicated(y));
    } catch (const InputError& error) {
      refuse("{}, layer {}: {}", source_, layer.name, error.what());
    }
  }
  return values;
}

ValueId ModelGraph::apply(Builder& b, ValueId x, std::optional<int> classes) const {
  if (b.options().dropout > 0 || b.options().drop_path > 0)
    refuse(
        "{} has its own rates of dropping; change them there, and leave --dropout and --drop-path "
        "out",
        source_);
  if (b.options().divides_as_format_1 && file_["format_version"] != 1 && !has_loss() &&
      !file_.contains("inputs") && !file_.contains("outputs")) {
    nlohmann::json earlier = json_of(given_text_);
    earlier["format_version"] = 1;
    JsonSettings file(source_, std::move(earlier));
    return ModelGraph(file).apply(b, x, classes);
  }
  b.graph().blocks.back().name = layers_[0].block;
  if (!inputs_[0].is_float) x = cast({b, b.graph().inputs[0].value}, DType::F32);  // unrounded

  const int count = b.options().labels_each_place ? file_["output"][0].get<int>() : outputs_;
  const bool by_place = count != outputs_;
  const bool has_own_loss = has_loss() && b.options().loss == Loss::Custom;
  int output = model_layers_;
  if (by_place || has_own_loss) output = source_of_output(by_place).value_or(output);
  std::vector wanted{has_own_loss ? count_of(layers_) : output};
  if (b.mode() == Mode::Evaluation) wanted.push_back(output);
  const std::vector<ValueId> values =
      apply_layers(b, reshape({b, x}, input().dims()), classes, layers_for(wanted));

  Symbol last = for_each_sample({b, values[wanted.back()]});
  if (by_place && output == model_layers_)
    last = permute(reshape(last, {count, outputs_ / count}), {-1, -2});
  if (!by_place && !has_own_loss) return reshape(last, {last.shape().elements()});
  b.score(has_own_loss ? for_each_sample({b, values.back()}) : last);
  return last;
}

ValueId ModelGraph::build(Builder& b, ValueId x, int classes) const {
  const Shape given = b.value(x).tiles[0];
  if (const Shape own = image(); given.h != own.h || given.w != own.w || given.c != own.c) {
    refuse(
        "{} takes images of {}x{}x{}, and not {}x{}x{}; leave --image-size and --in-chans out, or "
        "export it for those",
        source_, own.h, own.w, own.c, given.h, given.w, given.c);
  }
  if (head_.empty() && !has_loss() && classes != outputs_) {
    refuse(
        "{} has {} and no classifier to replace, so it cannot tell {} classes; add --num-classes "
        "{}, or export it for those",
        source_, counted(outputs_, "output"), classes, outputs_);
  }
  return apply(b, takes_images_ ? x : view({b, x}, input().dims()),
               head_.empty() ? std::nullopt : std::optional(classes));
}

}  // namespace isotrain
