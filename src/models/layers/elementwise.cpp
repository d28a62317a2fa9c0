#include <cmath>

#include "base/errors.h"
#include "ir/ops/add.h"
#include "ir/ops/dropout.h"
#include "ir/ops/gelu.h"
#include "models/layers/record.h"

namespace isotrain {

namespace {

LayerRecord unary_record(UnaryOp op) {
  const UnaryRecord& known = kUnaryOps.at(static_cast<size_t>(op));
  LayerRecord record{
      known.name, {}, [=](const LayerReader& r) {
        const auto given = [&](const UnaryRecord::Constant& each) {
          const double value = each.key == nullptr ? 0 : r.entry.real(each.key, each.usual);
          return std::abs(value) < 0x1p127 ? static_cast<float>(value) : HUGE_VALF;
        };
        r.builds(
            [function = Unary{op, given(known.a), given(known.b)}](Builder& b, On on) -> ValueId {
              return function.op == UnaryOp::Gelu ? gelu(b, on.x()) : unary(function, on.x());
            },
            Layer::Kind::Channelwise);
      }};
  for (const char* key : {known.a.key, known.b.key}) {
    if (key != nullptr) record.keys.emplace_back(key);
  }
  return record;
}

LayerRecord binary_record(BinaryOp op) {
  const auto build = [op](Builder& b, On on) -> ValueId {
    const Value x = on.x().value();
    const Value y = on.inputs[1].value();
    // This sum may be fused into the layer before it.
    const bool is_residual = op == BinaryOp::Add && !on.x().is_sharded() && x.tiles == y.tiles &&
                             x.per_sample == y.per_sample;
    return is_residual ? add(b, on.x(), on.inputs[1]) : binary(op, on.x(), on.inputs[1]);
  };
  return {kBinaryNames.at(static_cast<size_t>(op)),
          {},
          [=](const LayerReader& r) { r.builds(build); },
          2};
}

void read_where(const LayerReader& r) {
  r.builds([](Builder& /*b*/, On on) { return where(on.x(), on.inputs[1], on.inputs[2]); });
}

void read_swiglu(const LayerReader& r) {
  r.builds([](Builder& /*b*/, On on) {
    const int64_t width = on.x().dim(-1);
    const bool is_packed = on.inputs.size() == 1;
    if (is_packed && width % 2 != 0)
      refuse("{} channels have no halves; give it an even number", width);
    const Symbol gate =
        unary({UnaryOp::Silu}, is_packed ? slice(on.x(), -1, 0, width / 2) : on.x());
    return gate * (is_packed ? slice(on.x(), -1, width / 2, width) : on.inputs[1]);
  });
}

void read_widen(const LayerReader& r) {
  r.builds([](Builder& /*b*/, On on) { return cast(on.x(), DType::F32); });
}

/// The result is alike in both modes, so that the next layer is built alike in both graphs.
void read_by_mode(const LayerReader& r) {
  r.builds([](Builder& b, On on) {
    if (on.x().dims() != on.inputs[1].dims())
      refuse("it has {} in training, and {} in evaluation; give both one shape",
             to_string(on.x().dims()), to_string(on.inputs[1].dims()));
    const Symbol chosen = on.inputs[b.mode() == Mode::Training ? 0 : 1];
    return for_each_sample(cast(chosen.gathered(), on.x().type()));
  });
}

void drop(const LayerReader& r, const DropRates& rates) {
  // It is whole in evaluation too, so that the next layer is cut alike in both graphs.
  r.builds(
      [rates](Builder& b, On on) { return dropout(b, for_each_sample(on.x().gathered()), rates); });
}

}  // namespace

std::vector<LayerRecord> elementwise_layers() {
  std::vector<LayerRecord> records{
      {"where", {}, read_where, 3},
      {"widen", {}, read_widen},
      {"by_mode", {}, read_by_mode, 2},
      {"swiglu", {}, read_swiglu, 1, 2},
      {"dropout", {"rate"}, [](const LayerReader& r) { drop(r, {.element = r.rate("rate")}); }},
      {"drop_path", {"rate"}, [](const LayerReader& r) { drop(r, {.path = r.rate("rate")}); }}};
  for (size_t i = 0; i < kUnaryOps.size(); ++i)
    records.push_back(unary_record(static_cast<UnaryOp>(i)));
  for (size_t i = 0; i < kBinaryNames.size(); ++i)
    records.push_back(binary_record(static_cast<BinaryOp>(i)));
  return records;
}

}  // namespace isotrain
