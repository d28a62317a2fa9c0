#include "ir/builder.h"

#include <map>

#include "base/errors.h"
#include "ir/autodiff.h"
#include "ir/fusion.h"
#include "ir/ops/convert.h"
#include "ir/ops/loss.h"
#include "ir/primitives/map.h"
#include "ir/primitives/views.h"
#include "ir/step_control.h"

namespace isotrain {

ValueId Builder::input(const std::string& name, const Shape& shape) {
  if (graph_.input(name) == kNoValue)
    graph_.inputs.push_back({name, graph_.add({.tiles = {shape}})});
  return graph_.input(name);
}

ValueId Builder::positions() { return input(kPositionsInput, flat(1, DType::I32)); }

ValueId Builder::control() {
  return graph_.add(
      {.tiles = {records<StepControl>()}, .role = Role::Control, .per_sample = false});
}

ValueId Builder::end_block(ValueId x) {
  require_in_block(x);
  if (std::ranges::count(graph_.blocks.back().inputs, x) == 0) return replicated(x);
  return graph_.is_input(x) ? convert(*this, x) : apply(make_op<Convert>(), {x}, {like(x)});
}

std::vector<ValueId> Builder::begin_block(std::string name, std::vector<ValueId> passing) {
  std::vector<ValueId> crossing = passing;
  if (!graph_.blocks.empty()) {
    std::map<ValueId, ValueId> ended;
    crossing.clear();
    for (ValueId& id : passing) {
      if (!ended.contains(id)) crossing.push_back(ended[id] = end_block(id));
      id = ended[id];
    }
    graph_.blocks.back().outputs = crossing;
  }
  graph_.blocks.push_back({.name = std::move(name), .inputs = crossing});
  first_in_block_ = graph_.blocks.size() > 1 ? count_of(graph_.values) : 0;
  return passing;
}

void Builder::require_in_block(ValueId x) const {
  const Block& block = graph_.blocks.back();
  if (x >= first_in_block_ || std::ranges::count(block.inputs, x) > 0 ||
      (graph_.is_input(x) && x != graph_.inputs[0].value))
    return;
  refuse(
      "the block {} uses a value from before its start, and only its inputs cross the cut; make "
      "that value one of them",
      block.name);
}

bool Builder::splits_classes(int64_t classes) const {
  constexpr int64_t kFewestSplitClasses = 4096;
  return classes >= kFewestSplitClasses && options_.max_tp > 1 && !options_.divides_as_format_1 &&
         (options_.loss == Loss::Custom ||
          (options_.loss == Loss::CrossEntropy && !options_.mixes));
}

ValueId Builder::as_stored(ValueId computed, const Parameter& parameter) {
  Shape tile = parameter.shape;
  tile.type = options_.type;
  Symbol weight = narrowed({*this, replicated(computed)});
  if (weight.value().per_sample || weight.shape().elements() != tile.elements())
    refuse("its weight is {}; compute one of {} from weights alone", to_string(weight.dims()),
           to_string(parameter.dims));
  if (parameter.is_reordered())
    weight = permute(reshape(weight, {tile.n, tile.c, tile.h * tile.w}), {-1, -2});
  return apply(make_op<Convert>(), {weight}, {Value{.tiles = {tile}, .per_sample = false}});
}

ValueId Builder::parameter(Parameter parameter) {
  const auto found = stored_.find(parameter.name);
  const StoredWeight stored = found == stored_.end() ? StoredWeight{parameter.name} : found->second;
  if (stored.computed != kNoValue) return as_stored(stored.computed, parameter);
  parameter.name = stored.name;
  parameter.momentum = stored.momentum;
  parameter.initializer = stored.start.value_or(parameter.initializer);
  parameter.transposed = stored.transposed;
  if (stored.transposed) std::ranges::reverse(parameter.dims);
  if (!stored.dims.empty()) parameter.dims = stored.dims;
  if (!parameter.statistic)
    parameter.group.frozen = stored.frozen || options_.frozen.contains(parameter.name);
  const auto [entry, is_new] = parameter_numbers_.emplace(parameter.name, count_of(parameters_));
  if (!is_new) {
    Parameter& first = parameters_[entry->second];
    if (first.dims != parameter.dims || first.cut != parameter.cut ||
        first.is_reordered() != parameter.is_reordered()) {
      refuse(
          "{} is used twice, in different shapes or slices; give the uses alike inputs, or "
          "different names",
          first.name);
    }
    ++first.uses;
  }
  Value result{
      .tiles = {},
      .sharding = parameter.cut.axis == CutAxis::None ? Sharding::Replicated : Sharding::Sharded,
      .role = Role::Parameter,
      .per_sample = false,
      .differentiable = parameter.trains(),
      .parameter = entry->second};
  for (int slice = 0; slice < parameter.slices(); ++slice) {
    result.tiles.push_back(parameter.tile(slice));
    if (!parameter.statistic) result.tiles.back().type = options_.type;
  }
  if (is_new) parameters_.push_back(std::move(parameter));
  return graph_.add(std::move(result));
}

ValueId Builder::channel_parameter(std::string name, ValueId x, Initializer initializer) {
  const Value of = value(x);
  Cut cut;
  if (of.sharding == Sharding::Sharded) {
    cut = {CutAxis::Columns, {}, of.groups};
    for (const Shape& tile : of.tiles) cut.widths.push_back(tile.c / of.groups);
  }
  return parameter({std::move(name), {of.channels()}, flat(of.channels()), cut, initializer});
}

std::vector<int64_t> Builder::slice_widths(int64_t channels, int64_t unit) const {
  const auto units = static_cast<int>(channels / unit);
  const int slices = options_.max_tp;
  if (slices == 1 || units < slices) return {};
  std::vector<int64_t> widths(slices);
  for (int slice = 0; slice < slices; ++slice)
    widths[slice] = even_share(units, slices, slice).size() * unit;
  widths.back() += channels % unit;
  return widths;
}

Value Builder::like(ValueId x, const std::function<void(Shape&)>& reshape) const {
  const Value& of = graph_.values[x];
  Value result{.tiles = of.tiles,
               .sharding = of.sharding,
               .per_sample = of.per_sample,
               .axis = of.axis,
               .groups = of.groups};
  for (Shape& tile : result.tiles) {
    const Shape before = tile;
    if (reshape) reshape(tile);
    if (tile.h != before.h && tile.folded == before.folded) tile.folded = {};
  }
  return result;
}

ValueId Builder::apply(OpPtr op, std::vector<ValueId> inputs, std::vector<Value> outputs) {
  for (const ValueId id : inputs) require_in_block(id);
  outputs[0].differentiable =
      std::ranges::any_of(inputs, [&](ValueId id) { return graph_.values[id].differentiable; });
  Node node{NodeKind::Compute, std::move(op), std::move(inputs), {}};
  for (Value& output : outputs) node.outputs.push_back(graph_.add(std::move(output)));
  const ValueId first = node.outputs[0];
  graph_.blocks.back().forward.push_back(std::move(node));
  return first;
}

ValueId Builder::replicated(ValueId x) {
  const Value from = value(x);
  if (from.sharding == Sharding::Replicated) return x;
  require_in_block(x);
  const ValueId result = graph_.add({.tiles = {from.whole()},
                                     .per_sample = from.per_sample,
                                     .differentiable = from.differentiable});
  const NodeKind kind =
      from.sharding == Sharding::Sharded ? NodeKind::AllGather : NodeKind::AllReduce;
  graph_.blocks.back().forward.push_back({kind, nullptr, {x}, {result}});
  return result;
}

ValueId Builder::sharded_like(ValueId x, ValueId leader) {
  require_in_block(x);
  const Value whole = value(x);
  Value parts = value(leader);
  for (Shape& tile : parts.tiles) tile = whole.tiles[0].with_dim(parts.axis, tile.dim(parts.axis));
  parts.per_sample = whole.per_sample;
  parts.differentiable = whole.differentiable;
  graph_.blocks.back().forward.push_back(
      {NodeKind::Split, nullptr, {x}, {graph_.add(std::move(parts))}});
  return graph_.blocks.back().forward.back().outputs[0];
}

ValueId Builder::by_channels(ValueId x) {
  x = cast({*this, x}, options_.type);
  return graph_.values[x].axis == -1 ? x : replicated(x);
}

Network build_network(const Model& model, const Shape& image, const GraphOptions& options,
                      const Objective& objective) {
  Network network;
  network.max_tp = options.max_tp;
  network.type = options.type;
  network.loss = objective.kind;
  GraphOptions with_loss = options;
  with_loss.loss = objective.kind;
  for (const Mode mode : {Mode::Training, Mode::Evaluation}) {
    Builder builder(mode, with_loss);
    Graph& graph = builder.graph();

    const bool trains = mode == Mode::Training;
    const Shape input = trains ? image : options.evaluation_image.value_or(image);
    const Symbol result =
        for_each_sample({builder, model(builder, builder.input(kImagesInput, input))});
    if (builder.scored() == kNoValue && objective.kind == Loss::CrossEntropy &&
        result.is_sharded() && builder.splits_classes(result.dim(-1)))
      builder.score(result);
    // Logits that are split by classes stay so, and the host puts together those of a prediction.
    const bool stays_split = builder.scored() != kNoValue && result.is_sharded() &&
                             result.value().axis == -1 && result.value().groups == 1;
    graph.logits = stays_split ? ValueId{result} : builder.end_block(result);
    const bool is_mixed = trains && options.mixes && objective.kind == Loss::CrossEntropy;
    add_loss(builder, is_mixed ? Loss::SoftCrossEntropy : objective);
    fuse(graph);
    if (trains) {
      // The last node gives the gradient of what it scores.
      const Node scores = graph.blocks.back().forward.back();
      add_backward(graph, scores.inputs[0], scores.outputs[1]);
      network.parameters = builder.parameters();
    }
    (trains ? network.training : network.evaluation) = std::move(graph);
  }
  return network;
}

}  // namespace isotrain
