#include "tests/harness/random_case.h"

#include <fmt/format.h>

#include <array>
#include <random>
#include <set>

#include "base/text.h"

namespace isotrain {
namespace {

/// Uses only the engine, whose output the standard fixes. Each draw is a statement of its own,
/// since the order in which arguments are evaluated is not fixed.
class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}

  int between(int least, int most) {
    return least + static_cast<int>(engine_() % (most - least + 1));
  }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return *(choices.begin() + engine_() % choices.size());
  }

 private:
  std::mt19937 engine_;
};

struct DrawnModel {
  std::string flags;
  int blocks;
  std::array<const char*, 4>
      frozen;  ///< the first layers, all but the head, and two scattered sets
};

DrawnModel draw_vit(Dice& dice, const TempFolder& folder) {
  const int heads = dice.pick({1, 2, 3, 4, 5, 8});
  const int width = heads * dice.pick({3, 4, 8});
  const int depth = dice.between(1, 3);
  const int mlp_width = dice.between(7, 70);
  const int patch = dice.between(3, 5);
  const char* bias = dice.pick({"true", "false"});
  const std::string config = fmt::format(
      R"({{"model_type": "vit", "image_size": 13, "patch_size": {}, "hidden_size": {},
          "num_attention_heads": {}, "num_hidden_layers": {}, "intermediate_size": {},
          "qkv_bias": {}, "initializer_range": 0.2}})",
      patch, width, heads, depth, mlp_width, bias);
  return {"--model " + folder.write("config.json", config),
          2 + 2 * depth,
          {"vit.embeddings.*,*.layer.0.*", "vit.*", "*layernorm*,*cls_token", "*.weight"}};
}

DrawnModel draw_resnet(Dice& dice, const TempFolder& folder) {
  const bool bottleneck = dice.pick({false, true});
  const int scale = bottleneck ? 4 : 1;
  const int stem = dice.pick({8, 16, 19});
  const int narrow = scale * dice.pick({8, 16, 19, 24});
  const int wide = scale * dice.pick({16, 32, 41});
  const int depth = dice.between(1, 2);
  const char* stride_first = dice.pick({"true", "false"});
  const std::string config = fmt::format(
      R"({{"model_type": "resnet", "layer_type": "{}", "embedding_size": {}, "hidden_sizes": [{}, {}],
          "depths": [{}, 1], "downsample_in_bottleneck": {}}})",
      bottleneck ? "bottleneck" : "basic", stem, narrow, wide, depth, stride_first);
  const int size = dice.between(21, 30);
  return {
      fmt::format("--image-size {} --model {}", size, folder.write("config.json", config)),
      3 + depth,
      {"*.embedder.*,*.stages.0.*", "resnet.*", "*normalization*", "*convolution*,classifier*"}};
}

DrawnModel draw_resnext(Dice& dice, const TempFolder& folder) {
  const char* name = dice.pick({"resnext50_32x4d", "resnext50d_32x4d"});
  const int groups = dice.pick({2, 4, 6, 16});
  const std::string config = fmt::format(
      R"({{"architecture": "{}", "model_args": {{"layers": [1, 1, 1, 1], "channels": [8, 8, 16, 16],
          "cardinality": {}, "base_width": 32, "stem_width": 4}}, "pretrained_cfg": {{}}}})",
      name, groups);
  const int size = dice.between(65, 68);
  return {fmt::format("--image-size {} --model {}", size, folder.write("config.json", config)),
          6,
          {"conv1.*,bn1.*,layer1.*", "[bcl]*", "*bn*", "*conv2.weight,layer2.*"}};
}

DrawnModel draw_dinov2(Dice& dice, const TempFolder& folder) {
  const int heads = dice.pick({2, 3, 4});
  const std::string config = fmt::format(
      R"({{"model_type": "dinov2_with_registers", "image_size": 12, "patch_size": 4,
          "hidden_size": {}, "num_attention_heads": {}, "num_hidden_layers": 2,
          "num_register_tokens": {}, "initializer_range": 0.2}})",
      8 * heads, heads, dice.between(1, 3));
  return {"--model " + folder.write("config.json", config),
          6,
          {"*.embeddings.*,*.layer.0.*", "dinov2*", "*norm*,*register_tokens", "*.weight"}};
}

/// What published recipes add to a job.
std::string draw_recipe(Dice& dice, int channels, bool can_mix) {
  std::string flags = dice.pick({"", " --mixup 0.8 --cutmix 1", " --cutmix 1 --reprob 0.5"});
  if (!can_mix) flags = flags.ends_with("0.5") ? " --reprob 0.5" : "";
  flags += dice.pick({"", "", " --bce-loss", " --bce-loss --bce-target-thresh 0.2"});
  flags += dice.pick({"", can_mix ? " --model-ema-decay 0.6" : " --model-ema-decay 0.2"});
  flags += dice.pick({"", "", " --aug-repeats 3"});
  if (channels != 2) flags += dice.pick({"", " --aa rand-m9-mstd0.5-inc1", " --color-jitter 0.4"});
  return flags;
}

bool has_composites(int seed) { return seed % 9 == 7; }
bool has_model_file(int seed) { return seed % 11 == 5 || has_composites(seed); }

DrawnModel draw_model(int seed, Dice& dice, const TempFolder& folder) {
  if (has_composites(seed))
    return {"--model " + fixture("composites"),
            6,
            {"stem*,decoder*", "[stdgbp]*", "*norm*,table*", "*.weight"}};
  if (has_model_file(seed))
    return {"--model " + fixture("model_file"),
            6,
            {"stem*,gate*", "[stgpam]*", "*norm*,token*", "*.weight"}};
  if (seed % 7 == 6)
    return {fmt::format("--model tied_mlp --image-size {}", dice.between(3, 9)),
            6,
            {"stem.*", "stem.*,layers.*", "layers.0.*", "*.bias,head.*"}};
  if (seed % 5 == 4)
    return {fmt::format("--model resnet8 --image-size {}", dice.between(9, 14)),
            5,
            {"conv1.*,bn1.*,layer1.*", "[bcl]*", "*bn*", "*bn2.weight,layer2.*"}};
  if (seed % 8 == 3) return draw_resnext(dice, folder);
  if (seed % 8 == 2) return draw_dinov2(dice, folder);
  return seed % 2 == 0 ? draw_vit(dice, folder) : draw_resnet(dice, folder);
}

/// How the state is spread and kept.
std::string draw_memory_options(Dice& dice, int blocks) {
  std::string options = fmt::format(",zero={}", dice.between(0, 3));
  options += dice.pick({"", "", ",offload=optimizer", ",offload=all"});
  options += dice.pick({"", "", ",threads=2", ",threads=3"});
  options += dice.pick(
      {"", "", ",bucket-mb=0.004", ",bucket-splits=2,5", ",bucket-mb=0.02,bucket-splits=3"});
  const int first = dice.between(0, blocks - 1);
  const std::string chosen =
      fmt::format(",recompute={}-{}", first, dice.between(first, blocks - 1));
  return options + dice.pick({"", "", ",recompute=all", chosen.c_str()});
}

/// What the TP ranks do in each block. Where blocks share weights, all do the same.
std::string draw_tp_modes(Dice& dice, int blocks, bool alike) {
  if (alike) return dice.pick({"", ",split-grains=all", ",replicate=all"});
  std::array<std::vector<int>, 3> drawn;
  for (int block = 0; block < blocks; ++block) drawn.at(dice.pick({0, 1, 1, 2})).push_back(block);
  return (drawn[1].empty() ? "" : ",split-grains=" + join_numbers(drawn[1], ",")) +
         (drawn[2].empty() ? "" : ",replicate=" + join_numbers(drawn[2], ","));
}

std::string draw_layout(Dice& dice, int max_tp, int blocks, int most_ranks) {
  int dp = 0;
  int tp = 0;
  int pp = 0;
  do {
    dp = dice.pick({1, 2, 3, 4, 4, 5, 6});
    tp = std::min(dice.pick({1, 2, 2, 4, 8}), max_tp);
    pp = dice.between(1, std::min(blocks, 4));
  } while (dp * tp * pp > most_ranks || dp * tp * pp == 1);
  std::string layout = fmt::format("dp={},tp={},pp={}", dp, tp, pp);
  layout += draw_memory_options(dice, blocks);
  if (const int group = dice.pick({1, 2, 2, 2, 3}); dp % group == 0 && dp > group)
    layout += fmt::format(",shard-group={}", group);
  layout += dice.pick({"", "", "", ",shard-activations=false"});
  const int each = dice.pick({false, true}) ? 1 : dice.between(1, std::min(blocks / pp, 3));
  const int chunks = each * pp;
  layout += fmt::format(",chunks={}", each);
  layout += each == 2 && dice.between(0, 3) > 0
                ? dice.pick({",schedule=zbv", ",schedule=dualpipev"})
                : dice.pick({",schedule=gpipe", ",schedule=1f1b", ",schedule=interleaved",
                             ",schedule=zero-bubble"});
  layout += dice.pick({"", "", ",microbatches=1", ",microbatches=2", ",microbatches=3"});
  if (chunks > 1 && dice.pick({false, true})) {
    std::set<int> cuts;
    while (std::ssize(cuts) < chunks - 1) cuts.insert(dice.between(1, blocks - 1));
    layout += ",cuts=" + join_numbers(std::vector(cuts.begin(), cuts.end()), ",");
  }
  return layout;
}

/// GPT-2, or Llama with grouped queries.
RandomCase draw_decoder(Dice& dice, int layouts, int most_ranks, const TempFolder& folder) {
  const int kv_heads = dice.pick({1, 2, 3, 4});
  const int heads = kv_heads * dice.between(1, 2);
  const int width = heads * dice.pick({4, 8});
  const int layers = dice.between(1, 3);
  const int vocabulary = dice.between(11, 150);
  const int mlp_width = dice.between(7, 70);
  const bool is_tied = dice.pick({false, true});
  const std::string shape =
      dice.pick({false, true})
          ? fmt::format(
                R"("model_type": "gpt2", "n_embd": {}, "n_head": {}, "n_layer": {}, "n_inner": {})",
                width, heads, layers, mlp_width)
          : fmt::format(
                R"("model_type": "llama", "hidden_size": {}, "num_attention_heads": {}, "num_key_value_heads": {},
                       "num_hidden_layers": {}, "intermediate_size": {})",
                width, heads, kv_heads, layers, mlp_width);
  const std::string config = fmt::format(
      R"({{{}, "vocab_size": {}, "tie_word_embeddings": {}, "initializer_range": 0.2}})", shape,
      vocabulary, is_tied);
  const int max_tp = dice.pick({1, 2, 4});
  RandomCase drawn{fmt::format("--model {} --data synthetic --steps 4 --max-tp {}",
                               folder.write("config.json", config), max_tp),
                   {}};
  for (const auto& [flag, most] :
       {std::pair("seq-len", 19), {"batch-size", 13}, {"grain", 4}, {"eval-samples", 9}})
    drawn.flags += fmt::format(" --{} {}", flag, dice.between(2, most));
  drawn.flags +=
      dice.pick({" --lr 0.02 --momentum 0.9", " --opt adamw --clip-grad 0.1", " --opt muon"});
  drawn.flags += dice.pick({"", " --precision bf16", " --precision fp16 --initial-loss-scale 256"});
  for (int i = 0; i < layouts; ++i)
    drawn.layouts.push_back(draw_layout(dice, max_tp, 2 + 2 * layers, most_ranks));
  return drawn;
}

}  // namespace

RandomCase random_case(int seed, int layouts, int most_ranks, const TempFolder& folder) {
  Dice dice(seed);
  if (seed % 14 == 10) return draw_decoder(dice, layouts, most_ranks, folder);
  const DrawnModel model = draw_model(seed, dice, folder);
  const int max_tp = dice.pick({1, 2, 2, 4, 4, 8});
  const int batch = dice.between(3, 23);

  RandomCase drawn{
      fmt::format("{} --data synthetic --steps 4 --seed {} --max-tp {} --batch-size {}",
                  model.flags, seed, max_tp, batch),
      {}};
  const auto add = [&](const char* flag, int value) {
    drawn.flags += fmt::format(" {} {}", flag, value);
  };
  const int grain = dice.between(1, 7);
  const int samples = dice.between(batch + 1, 3 * batch);  // mostly with a short last batch
  add("--grain", grain);
  add("--train-samples", samples);
  add("--eval-samples", dice.between(1, 40));
  add("--num-classes", dice.between(2, 13) + (seed % 10 == 3 ? 4096 : 0));  // or split by classes
  const int channels = std::max(dice.between(1, 3), has_model_file(seed) ? 3 : 1);
  add("--in-chans", channels);
  drawn.flags += dice.pick({" --lr 0.02", " --lr 0.02 --momentum 0.9 --weight-decay 0.01",
                            " --opt adam --weight-decay 0.01", " --opt lamb --weight-decay 0.05",
                            " --opt adamw --weight-decay 0.1 --no-decay-norm-bias",
                            " --opt lars --momentum 0.9 --nesterov --weight-decay 0.01",
                            " --opt muon --nesterov --weight-decay 0.01",
                            " --opt thor --lr 0.005 --thor-frequency 2 --thor-damping 0.3"});
  drawn.flags += dice.pick({"", " --sched cosine", " --sched poly --warmup-steps 2"});
  drawn.flags += dice.pick({"", " --augment crop-flip --smoothing 0.1", " --augment imagenet"});
  drawn.flags += dice.pick({"", "", " --precision tf32", " --precision bf16",
                            " --precision fp16 --initial-loss-scale 256"});
  drawn.flags += dice.pick({"", " --clip-grad 0.1"});
  const char* dropping =
      dice.pick({"", " --dropout 0.2", " --drop-path 0.3", " --dropout 0.1 --drop-path 0.2"});
  if (!has_model_file(seed)) drawn.flags += dropping;
  drawn.flags += dice.pick({"", "", " --layer-decay 0.7", " --no-decay *.bias"});
  if (dice.between(0, 2) == 0)
    drawn.flags += fmt::format(" --freeze {}", model.frozen.at(dice.between(0, 3)));
  for (int i = 0; i < layouts; ++i) {
    drawn.layouts.push_back(draw_layout(dice, max_tp, model.blocks, most_ranks));
    if (dice.pick({false, true}))
      drawn.layouts.back() +=
          draw_tp_modes(dice, model.blocks, model.flags.starts_with("--model tied"));
    if ((seed + i) % 2 == 0) drawn.layouts.back() += ",overlap-p2p=true";
  }
  const auto has_pairs = [&](int size) { return size == 0 || size / ceil_div(size, grain) > 1; };
  drawn.flags += draw_recipe(dice, channels, has_pairs(batch) && has_pairs(samples % batch));
  // Such pixels give a model without norms gradients beyond the sums' first range.
  if (seed % 14 == 6 && drawn.flags.find("fp16") == std::string::npos)
    drawn.flags += " --std 1e-7 --clip-grad 0.1";
  return drawn;
}

}  // namespace isotrain
